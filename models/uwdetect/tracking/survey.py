"""The animals in some videos, and the files that report them."""

import itertools
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from uwdetect.common.figures import figure_style, save_figure
from uwdetect.common.spreadsheets import new_csv
from uwdetect.media.draw import drawable_name
from uwdetect.media.images import write_image
from uwdetect.media.lettering import write_text
from uwdetect.prediction.result import in_words
from uwdetect.tracking.animals import CROP_SIDE, Animal

COLUMNS = (
    "animal",
    "video",
    "class",
    "first_seconds",
    "last_seconds",
    "best_score",
    "best_seconds",
    "sightings",
)
SHEET_COLUMNS, SHEET_ROWS = 12, 20
CAPTION, GAP = 32, 4  # pixels
MOST_PANELS = 24  # videos in the plot


@dataclass(repr=False)
class Survey:
    """Its length is the number of animals."""

    folder: Path
    names: tuple[str, ...]  # the classes that were looked for
    animals: list[Animal] = field(default_factory=list)
    seconds: dict[str, float] = field(default_factory=dict)  # how far each video was read

    @property
    def counts(self) -> Counter[str]:
        return Counter(animal.name for animal in self.animals)

    def __len__(self) -> int:
        return len(self.animals)

    def __repr__(self) -> str:
        return f"<survey in {self.folder}: {in_words(self.counts)}>"

    def save(self) -> None:
        with new_csv(self.folder / "tracks.csv", COLUMNS) as write:
            write(_row(animal) for animal in self.animals)
        counts = Counter((animal.video, animal.name) for animal in self.animals)
        with new_csv(self.folder / "counts.csv", ("video", "class", "animals")) as write:
            pairs = itertools.product(self.seconds, self.names)
            write(
                {"video": video, "class": name, "animals": counts[video, name]}
                for video, name in pairs
            )
        self._save_sheets()
        with figure_style():
            save_figure(self._sightings(), self.folder / "sightings.png")

    def _save_sheets(self) -> None:
        """By class, with the most doubtful last."""
        ordered = sorted(self.animals, key=lambda a: (self.names.index(a.name), -a.best_score))
        on_one = SHEET_COLUMNS * SHEET_ROWS
        for page, start in enumerate(range(0, max(len(ordered), 1), on_one), 1):
            name = "animals.jpg" if page == 1 else f"animals-{page}.jpg"
            write_image(self.folder / name, self._sheet(ordered[start : start + on_one]))

    def _sheet(self, animals: list[Animal]) -> np.ndarray:
        across, down = CROP_SIDE + GAP, CROP_SIDE + CAPTION + GAP
        rows, columns = (
            max(1, -(-len(animals) // SHEET_COLUMNS)),
            min(max(len(animals), 1), SHEET_COLUMNS),
        )
        sheet = np.full((rows * down + GAP, columns * across + GAP, 3), 255, np.uint8)
        for place, animal in enumerate(animals):
            left, top = GAP + place % columns * across, GAP + place // columns * down
            cell = sheet[top : top + CROP_SIDE + CAPTION, left : left + CROP_SIDE]
            cell[: animal.crop.shape[0], : animal.crop.shape[1]] = animal.crop
            name = drawable_name(self.names, self.names.index(animal.name))
            lines = (
                f"{animal.number} {name}",
                f"{animal.best_score:.2f} at {animal.best_seconds:.1f} s",
            )
            for line, text in enumerate(lines):
                write_text(cell, text, 0, CROP_SIDE + 2 + 14 * line, 11)
        return sheet

    def _sightings(self) -> Figure:
        videos = list(self.seconds)[:MOST_PANELS]
        figure = Figure((8, 1 + 3 * len(videos)), layout="constrained")
        for video, axes in zip(
            videos, figure.subplots(len(videos), squeeze=False)[:, 0], strict=True
        ):
            lines, labels = [], []
            for name in self.names:
                times = sorted(
                    a.first_seconds for a in self.animals if (a.video, a.name) == (video, name)
                )
                totals = [*range(len(times) + 1), len(times)]
                lines += axes.step([0, *times, self.seconds[video]], totals, where="post")
                labels.append(f"{len(times)} {name}")
            title = video.encode(errors="replace").decode()
            axes.set(title=title, xlabel="seconds", ylabel="animals seen so far")
            axes.yaxis.set_major_locator(MaxNLocator(integer=True))
            axes.legend(lines, labels, loc="upper left")
        return figure


def _row(animal: Animal) -> dict[str, object]:
    return {
        "animal": animal.number,
        "video": animal.video,
        "class": animal.name,
        "first_seconds": round(animal.first_seconds, 3),
        "last_seconds": round(animal.last_seconds, 3),
        "best_score": round(animal.best_score, 4),
        "best_seconds": round(animal.best_seconds, 3),
        "sightings": animal.sightings,
    }
