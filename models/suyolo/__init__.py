"""SU-YOLO, a spiking detector for underwater images."""

from suyolo.model import SUYOLO

__all__ = ["SUYOLO"]
