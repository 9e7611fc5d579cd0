"""The presets: one experiment a file, each with a `get_config()`."""
