"""The saved versions of a pool's plans: making one, and opening one to train from."""
