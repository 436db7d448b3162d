"""A frozen model as plain data, for a file."""
