"""A portable SU-YOLO file on the C library, which needs no torch."""

import ctypes
import os
import threading
import weakref
from pathlib import Path

import numpy as np

from uwdetect.media.resizing import extent
from uwdetect.native.decoding import Found, Thresholds, collect
from uwdetect.native.library import as_image, library
from uwdetect.running.runner import Input


class _Handle:
    def __init__(self, make: str, free: str, *arguments: object) -> None:
        self.address = ctypes.c_void_p()
        getattr(library(), make)(*arguments, self.address)
        # Not at exit, when another thread may still be using it.
        weakref.finalize(self, getattr(library(), free), self.address.value).atexit = False


class EngineRunner:
    batch, takes_padded = 1, False

    def __init__(self, path: Path, threads: int) -> None:
        self._model = _Handle("uwd_model_load", "uwd_model_free", os.fsencode(path))
        self._threads, self._own = threads, threading.local()

    def detect(self, images: list[Input], thresholds: Thresholds) -> list[Found]:
        if not hasattr(self._own, "detector"):  # the library's detector serves one thread
            arguments = self._model.address, self._threads
            self._own.detector = _Handle("uwd_detector_create", "uwd_detector_free", *arguments)
        return [self._detect(image, thresholds) for image in images]

    def _detect(self, image: Input, thresholds: Thresholds) -> Found:
        arguments = self._own.detector.address, as_image(image.pixels)
        found = collect(library().uwd_detect, arguments, thresholds, image.size)
        enlargement = np.array(image.original * 2, np.float32) / extent(image.pixels)
        return found._replace(boxes=found.boxes * enlargement)
