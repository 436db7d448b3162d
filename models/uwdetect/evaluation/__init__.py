"""Scoring detections against true boxes."""
