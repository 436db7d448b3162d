"""Following animals through a video, so that each is counted once."""
