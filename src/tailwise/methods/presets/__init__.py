"""A method is the class `Preset` in the file of its name, with _ for -."""
