"""The one form of a frozen model: capture makes it, passes rewrite it, and it is run and stored."""
