"""The methods that a plan can be made by. Each is one file in `presets`."""
