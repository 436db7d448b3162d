"""Rewriting a program so that it does the same work faster."""
