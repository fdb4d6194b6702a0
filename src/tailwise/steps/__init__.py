"""The steps that fill a pool's columns. `graph` decides when each has work to do."""
