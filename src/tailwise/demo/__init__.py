"""The built-in sample of Open Clip Art."""
