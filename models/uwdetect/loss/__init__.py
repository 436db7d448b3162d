"""The loss of both networks, and the assignment of cells to boxes."""
