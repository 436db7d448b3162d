"""Timing a detector: the `profile` and `demo` commands."""
