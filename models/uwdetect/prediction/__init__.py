"""From images, videos and cameras to detections and their files."""
