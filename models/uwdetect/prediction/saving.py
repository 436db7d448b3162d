"""Writing predictions into a new folder, while the network works on the next image."""

import json
import os
import shutil
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from uwdetect.draw import draw
from uwdetect.files import numbered
from uwdetect.images import write_image
from uwdetect.listing import is_image
from uwdetect.result import Result, Stream
from uwdetect.threads import Behind

DRAWING_THREADS = min(8, os.cpu_count() or 1)
MAX_STEM_BYTES = 200  # leaves room for a number and a suffix in a file name

Views = dict[str, Callable[[Result], np.ndarray]]  # further pictures, by their subfolder


class Saver(ExitStack):
    """Use it in a `with` block, whose end waits until every file is whole.

    `roots` are the folders that were searched. Output for `dive/a.jpg` in one is named `dive_a`.
    """

    def __init__(
        self,
        folder: Path,
        names: Sequence[str],
        pictures: bool = True,
        txt: bool = False,
        views: Views | None = None,
        roots: Sequence[Path] = (),
    ) -> None:
        super().__init__()
        self.folder, self.names, self.roots = folder, names, roots
        self.pictures, self.txt, self.views = pictures, txt, views or {}
        self.counts: Counter[str] = Counter()
        self.images = 0
        self._stems: set[str] = set()
        self._stream: Stream | None = None
        self._stem = ""
        self._recording = self.enter_context(ExitStack())
        self._lines = self.enter_context((folder / "detections.jsonl").open("x", encoding="utf-8"))
        self._behind = Behind(DRAWING_THREADS)
        self.callback(self._behind.close)
        if txt:
            (folder / "classes.txt").write_text("".join(f"{name}\n" for name in names), "utf-8")
            # It keeps the readers to the clean images, and away from the painted ones.
            config = {"train": "images", "names": list(names)}
            (folder / "data.yaml").write_bytes(
                yaml.safe_dump(config, allow_unicode=True, sort_keys=False, encoding="utf-8")
            )

    def add(self, result: Result) -> None:
        frame = result.frame
        stream = frame.stream if frame else None
        if stream is None or stream is not self._stream:
            self._start(stream, result.path)
        line: dict[str, Any] = {"image": result.path and str(result.path)}
        if frame:
            line |= {"frame": frame.index, "seconds": round(frame.seconds, 3)}
        line["detections"] = self._detections(result)
        if self.pictures:
            line["picture"] = self._stem + (".mp4" if frame else ".jpg")
            if frame:
                self._record(result, frame)
            else:
                self._behind.do(self._write_picture, self.folder / line["picture"], result)

        own = f"{self._stem}/{frame.index:06}" if frame else self._stem
        if self.txt:
            self._path(f"labels/{own}.txt").write_text(yolo_text(result))
            self._save_original(result, own)
        for subfolder, view in self.views.items():
            self._behind.do(write_image, self._path(f"{subfolder}/{own}.png"), view(result))
        print(json.dumps(line), file=self._lines, flush=True)
        self.counts.update(self.names[label] for label in result.labels)
        self.images += 1

    def _start(self, stream: Stream | None, path: Path | None) -> None:
        """Ends the last video, and picks a name that differs from the others by more than case."""
        self._recording.close()
        wanted = self._own_name(path) if path else stream.name if stream else "image"
        wanted = os.fsencode(wanted)[:MAX_STEM_BYTES].decode(errors="ignore").lstrip(".") or "image"
        self._stem = next(s for s in numbered(wanted) if s.casefold() not in self._stems)
        self._stems.add(self._stem.casefold())
        self._stream = stream
        if stream and self.pictures:
            self._start_recording(stream)

    def _own_name(self, path: Path) -> str:
        root = next((root for root in self.roots if path.is_relative_to(root)), path.parent)
        return "_".join([*path.relative_to(root).parent.parts, path.stem])

    def _start_recording(self, stream: Stream) -> None:
        from uwdetect.video.writing import VideoFile  # photos need not wait for PyAV

        video, in_order = VideoFile(self.folder / f"{self._stem}.mp4", stream), Behind(threads=1)
        self._recording.callback(video.close)
        self._recording.callback(in_order.close)
        self._record = lambda result, frame: in_order.do(
            lambda: video.write(draw(result, self.names), frame)
        )

    def _save_original(self, result: Result, name: str) -> None:
        """The image that a label file belongs to: a copy of a photo's file, or a frame."""
        if result.path and is_image(result.path.name):
            target = self._path(f"images/{name}{result.path.suffix}")
            self._behind.do(shutil.copyfile, result.path, target)
        else:
            self._behind.do(write_image, self._path(f"images/{name}.jpg"), result.image)

    def _detections(self, result: Result) -> list[dict[str, Any]]:
        rows = zip(result.labels, result.scores.tolist(), result.boxes.tolist(), strict=True)
        return [
            {"class": self.names[i], "score": round(score, 4), "box": [round(x, 1) for x in box]}
            for i, score, box in rows
        ]

    def _write_picture(self, path: Path, result: Result) -> None:
        write_image(path, draw(result, self.names))

    def _path(self, name: str) -> Path:
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        return path


def yolo_text(result: Result) -> str:
    """A row per box: its class, then its centre and size as fractions of the image."""
    first, last = result.boxes[:, :2] / result.size, result.boxes[:, 2:] / result.size
    rows = zip(result.labels, np.hstack([(first + last) / 2, last - first]), strict=True)
    return "".join(f"{label} {' '.join(f'{x:.6f}' for x in box)}\n" for label, box in rows)
