"""YOLO, Pascal VOC and COCO data sets as they lie on disk. `uwdetect.dataset` is the way in."""
