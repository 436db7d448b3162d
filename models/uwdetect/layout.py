"""Where a YOLO data set keeps its images, label files and class names."""

from collections import Counter
from pathlib import Path, PurePosixPath
from typing import Any

import yaml

from uwdetect.errors import InputError
from uwdetect.images import find_images
from uwdetect.labels import MAX_CLASSES, read_lines

IMAGE_FOLDERS = ("images", "imgs")
Names = tuple[str, ...]


def find_split(path: Path, split: str) -> tuple[list[Path], Names | None]:
    """The images of `split`, and the class names if the data set states them."""
    if not path.exists():
        raise InputError(f"{path}: no such file or folder")
    if path.is_file():
        return _from_yaml(path, split)
    for name in ("data.yaml", "data.yml", "dataset.yaml"):
        if (path / name).is_file():
            return _from_yaml(path / name, split)
    return _from_folder(path, split)


def label_path(image: Path) -> Path:
    """The image's path with `labels` for its last `images` folder; else beside the image."""
    parts = image.with_suffix(".txt").parts
    for i in reversed(range(len(parts) - 1)):
        if parts[i].lower() in IMAGE_FOLDERS and Path(*parts[:i], "labels").is_dir():
            return Path(*parts[:i], "labels", *parts[i + 1 :])
    return Path(*parts)


def _spellings(split: str) -> tuple[str, ...]:
    return ("val", "valid", "validation") if split == "val" else (split,)


def _from_folder(root: Path, split: str) -> tuple[list[Path], Names | None]:
    for name in _spellings(split):
        for images in IMAGE_FOLDERS:
            for folder in (root / images / name, root / name / images):
                if folder.is_dir():
                    return find_images(folder, recursive=True), _names_from_list(root)
    raise InputError(f"{root}: found no data.yaml, images/{split} or {split}/images")


def _names_from_list(root: Path) -> Names | None:
    path = root / "classes.txt"
    return _checked([line for _, line in read_lines(path)], path) if path.is_file() else None


def _from_yaml(path: Path, split: str) -> tuple[list[Path], Names | None]:
    config = _read_yaml(path)
    names = _names_from_yaml(config, path)
    entries = next((config[key] for key in _spellings(split) if config.get(key)), None)
    if entries is None:
        raise InputError(f"{path}: no '{split}' entry")
    base = path.parent / _portable(str(config.get("path", "")))
    images = []
    for entry in entries if isinstance(entries, list) else [entries]:
        found = _locate(str(entry), base, path.parent, f"{path}, '{split}'")
        if found.is_dir():
            images += find_images(found, recursive=True)
        else:
            images += [
                _locate(line, found.parent, path.parent, f"{found}, line {number}")
                for number, line in read_lines(found)
            ]
    return images, names


def _read_yaml(path: Path) -> dict[str, Any]:
    try:
        # BaseLoader keeps every value as text: a class called `no` or `010` stays that.
        config = yaml.load(path.read_bytes(), yaml.BaseLoader)
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        where = f"{path}, line {mark.line + 1}" if mark else path
        raise InputError(f"{where}: not valid YAML: {error.problem}") from None
    except yaml.YAMLError:
        raise InputError(f"{path}: not UTF-8 text; expected a data.yaml saved as UTF-8") from None
    if not isinstance(config, dict):
        raise InputError(f"{path}: expected a data.yaml with 'train', 'val' and 'names' entries")
    return config


def _names_from_yaml(config: dict[str, Any], path: Path) -> Names:
    names = config.get("names")
    if isinstance(names, dict):
        numbers = [str(i) for i in range(len(names))]
        if set(names) != set(numbers):
            raise InputError(f"{path}: 'names' must be numbered from 0 without gaps")
        names = [names[number] for number in numbers]
    if not isinstance(names, list) or not all(isinstance(name, str) and name for name in names):
        raise InputError(f"{path}: expected 'names' to list the classes, as in [echinus, scallop]")
    if config.get("nc", str(len(names))) != str(len(names)):
        raise InputError(f"{path}: 'nc' is {config['nc']!r}, but 'names' lists {len(names)}")
    return _checked(names, path)


def _checked(names: list[str], path: Path) -> Names:
    if not 0 < len(names) <= MAX_CLASSES:
        raise InputError(f"{path}: expected 1 to {MAX_CLASSES} class names, got {len(names)}")
    name, count = Counter(names).most_common(1)[0]
    if count > 1:
        raise InputError(f"{path}: {count} classes are called {name!r}")
    return tuple(names)


def _portable(entry: str) -> PurePosixPath:
    return PurePosixPath(entry.replace("\\", "/"))


def _locate(entry: str, base: Path, root: Path, where: str) -> Path:
    """`entry` as written or, as exports hold other computers' paths, its end under `root`."""
    parts = _portable(entry).parts
    # An end of one part would match `images` for every split alike.
    ends = [root.joinpath(*parts[i:]) for i in range(max(1, len(parts) - 1))]
    for candidate in (base.joinpath(*parts), *ends):
        if candidate.exists():
            return candidate
    raise InputError(f"{where}: {entry} does not exist, as written or under {root}")
