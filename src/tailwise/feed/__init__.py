"""From a plan to a training loop."""
