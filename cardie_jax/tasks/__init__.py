"""The commands, one in each file: a typed config and its Python function."""
