"""The C library, as Python calls it. Nothing here needs torch."""
