"""YOLO, Pascal VOC and COCO data sets as they lie on disk. `data.dataset` is the way in."""
