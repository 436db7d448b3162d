"""Writing predictions into a new folder, while the network works on the next image."""

import json
import os
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from uwdetect.common.files import NameGiver, StrPath, new_folder, with_parents
from uwdetect.common.spreadsheets import new_csv
from uwdetect.common.stopping import StopRequest
from uwdetect.common.terminal import progress_bar, stdout
from uwdetect.common.threads import Behind
from uwdetect.media.images import write_image
from uwdetect.prediction.labelled_set import LabelledSet
from uwdetect.prediction.result import COLUMNS, Result, in_words
from uwdetect.video.stream import Stream

DRAWING_THREADS = min(8, os.cpu_count() or 1)

Views = Mapping[str, Callable[[Result], np.ndarray]]  # further pictures, by their subfolder


@dataclass(frozen=True)
class Outputs:
    """What is saved beside the tables of detections."""

    pictures: bool = True
    txt: bool = False
    views: Views = field(default_factory=dict)
    roots: Sequence[Path] = ()  # the folders searched; `dive/a.jpg` in one is named `dive_a`


def folders_among(sources: Iterable[Any]) -> list[Path]:
    listed = sources if isinstance(sources, Sequence) else ()  # an iterator can be read only once
    paths = (os.path.expanduser(x) for x in listed if isinstance(x, str | os.PathLike))
    return [Path(path) for path in paths if os.path.isdir(path)]


def save_all(
    results: Iterable[Result],
    out: StrPath,
    outputs: Outputs,
    keep: Callable[[Result], None] = lambda result: None,
    total: int | None = None,
) -> None:
    """Saves until the results end or a stop is requested, and then says what was found."""
    saver = None
    with StopRequest() as stop:  # Ctrl-C is the way to stop a camera
        with ExitStack() as stack:
            bar = stack.enter_context(progress_bar())
            for result in stop.until_requested(bar.track(results, total, description="detecting")):
                if saver is None:  # not before, so that a failure leaves no empty folder
                    saver = stack.enter_context(Saver(new_folder(out), result.names, outputs))
                saver.add(result)
                keep(result)
        if saver is not None:
            stdout.print(saver.summary())


class Saver(ExitStack):
    """Use it in a `with` block, whose end waits until every file is whole."""

    def __init__(self, folder: Path, names: Sequence[str], outputs: Outputs) -> None:
        super().__init__()
        self.folder, self.outputs = folder, outputs
        self.counts: Counter[str] = Counter()
        self.images = self.frames = 0
        self._stems, self._stem = NameGiver(), ""
        self._stream: Stream | None = None
        self._recording = self.enter_context(ExitStack())
        self._lines = self.enter_context((folder / "detections.jsonl").open("x", encoding="utf-8"))
        self._write_rows = self.enter_context(new_csv(folder / "detections.csv", COLUMNS))
        self._behind = Behind(DRAWING_THREADS)
        self.callback(self._behind.close)
        self._set = LabelledSet(folder, names, self._behind) if outputs.txt else None
        if self._set:
            self.callback(self._set.close)

    def add(self, result: Result) -> None:
        frame, rows = result.frame, result.to_rows()
        stream = frame.stream if frame else None
        if stream is None or stream is not self._stream:
            self._start(stream, result.path)
        line: dict[str, Any] = {"image": result.path and str(result.path)}
        if frame:
            line |= {"frame": frame.index, "seconds": round(frame.seconds, 3)}
        line["detections"] = [
            {
                "class": row["class"],
                "score": row["score"],
                "box": [row[key] for key in COLUMNS[-4:]],
            }
            for row in rows
        ]
        if self.outputs.pictures:
            line["picture"] = self._stem + (".mp4" if frame else ".jpg")
            if frame:
                self._record(frame, result.draw)
            else:
                self._behind.do(result.save, self.folder / line["picture"])

        own = f"{self._stem}/{frame.index:06}" if frame else self._stem
        if self._set:
            self._set.add(result, own)
        for subfolder, view in self.outputs.views.items():
            path = with_parents(self.folder / subfolder / f"{own}.png")
            self._behind.do(write_image, path, view(result))
        print(json.dumps(line), file=self._lines, flush=True)
        self._write_rows(rows)
        self.counts += result.counts
        self.images += 1
        self.frames += frame is not None

    def summary(self) -> str:
        found = (
            f"{self.counts.total()} boxes ({in_words(self.counts)})" if self.counts else "nothing"
        )
        text = f"found {found} in {self.images} image(s); saved to {self.folder}"
        if self.frames and self.counts:
            text += "\nAn animal has a box in every frame; `uwdetect track` counts each one once."
        return text

    def _start(self, stream: Stream | None, path: Path | None) -> None:
        """Ends the last video, and picks a name."""
        self._recording.close()
        self._stem = self._stems.give(
            self._own_name(path) if path else stream.name if stream else ""
        )
        self._stream = stream
        if stream and self.outputs.pictures:
            from uwdetect.video.writing import recording  # photos need not wait for PyAV

            video = recording(self.folder / f"{self._stem}.mp4", stream)
            self._record = self._recording.enter_context(video)

    def _own_name(self, path: Path) -> str:
        root = next((root for root in self.outputs.roots if path.is_relative_to(root)), path.parent)
        return "_".join([*path.relative_to(root).parent.parts, path.stem])
