"""Reading video files and cameras, and writing video, through PyAV. Frames are RGB."""
