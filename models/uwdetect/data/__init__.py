"""Data sets: reading, checking and generating them."""
