"""The files of a data set."""

from collections.abc import Callable
from pathlib import Path

from uwdetect.data.readers.naming import split_of
from uwdetect.media.listing import is_image, walk_past_results


class Tree:
    """The files under a folder, by kind."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.images: list[Path] = []
        self.folders: list[Path] = []
        self._others: list[tuple[Path, str]] = []
        for folder, names in walk_past_results(root, under=root / "runs"):
            self.folders.append(folder)
            self.images += [folder / name for name in names if is_image(name)]
            self._others += [(folder, name) for name in names if not is_image(name)]

    def files(self, wanted: Callable[[str], bool]) -> list[Path]:
        return [folder / name for folder, name in self._others if wanted(name.lower())]

    def split(self, path: Path) -> str | None:
        return split_of(path.relative_to(self.root).parts)
