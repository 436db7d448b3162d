"""Images: finding, reading, resizing and drawing them. Nothing here needs torch."""
