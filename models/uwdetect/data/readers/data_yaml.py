"""data.yaml: where the splits are, and what the classes are called."""

import itertools
import re
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import yaml

from uwdetect.data.readers.classes import checked, is_class_list, read_class_lists
from uwdetect.data.readers.folder import from_folder, from_json, read_json
from uwdetect.data.readers.naming import SPELLINGS, split_of
from uwdetect.data.readers.pairing import Pairing
from uwdetect.data.readers.records import Layout, Names, Part, Reader, Subset, join
from uwdetect.data.readers.text import portable, read_bytes, read_lines
from uwdetect.errors import InputError
from uwdetect.media.listing import find_images

MAX_YAML_BYTES = 1 << 20
KEYS = {"path", "names", "rename", "ignore", *SPELLINGS}
ROBOFLOW_PLACE = re.compile(r"(^|/)(train|valid|test)/images$")


def find_yaml(folder: Path) -> Path | None:
    """data.yaml or, under any name, the one YAML file that lists classes."""
    files = sorted(file for file in folder.glob("[!.]*") if file.suffix in (".yaml", ".yml"))
    usual = [file for file in files if file.stem.lower() in ("data", "dataset")]
    found = usual[:1] or [file for file in files if b"names:" in read_bytes(file)]
    if len(found) > 1:
        raise InputError(f"{folder}: has {found[0].name} and {found[1].name}; give one of them")
    return found[0] if found else None


def from_yaml(path: Path, wanted: str | None = None) -> Layout:
    """`wanted` may be a split with a name of the user's own."""
    config = _read(path)
    names, keypoints = _names(config, path), "kpt_shape" in config
    root = config.get("path", "")
    if not isinstance(root, str):
        raise InputError(f"{path}: expected 'path' to be one folder")
    base = path.parent / Path(portable(root)).expanduser()
    keys = _split_keys(config, wanted, base, path.parent)
    if keys:
        names = names or read_class_lists([f for f in base.glob("[!.]*") if is_class_list(f.name)])
        pairing = Pairing(names is not None, keypoints)
        read = cache(partial(_read_entries, config, path, base, pairing))
        # CVAT lists each subset as `NAME: NAME.txt`. A user's own may be meant for scoring.
        others = [key for key in config if config[key] == f"{key}.txt" and not split_of([key])]
        subsets = [Subset(key, partial(read, (key,)), may_train=False) for key in others]
        splits: dict[str, Reader] = {split: partial(read, found) for split, found in keys.items()}
        layout = Layout(path, splits, subsets=subsets)
    elif base.is_dir():
        layout = from_folder(base, wanted, names, keypoints)
    elif base.is_file():
        layout = from_json(base)
    else:
        raise InputError(f"{path}, 'path': {base} does not exist")

    rename, ignore = config.get("rename") or {}, config.get("ignore") or []
    if not isinstance(rename, dict) or not _is_texts(list(rename.values())):
        raise InputError(f"{path}: expected 'rename' to map names, as in {{urchin: echinus}}")
    ignore = [ignore] if isinstance(ignore, str) else ignore
    if not _is_texts(ignore):
        raise InputError(f"{path}: expected 'ignore' to list classes, as in [waterweeds]")
    names = names or layout.names
    return replace(layout, source=path, names=names, rename=rename, ignore=tuple(ignore))


def _split_keys(
    config: dict[str, Any], wanted: str | None, base: Path, root: Path
) -> dict[str, tuple[str, ...]]:
    """The entries of each split: one, or several that differ in case, as CVAT's subsets can."""
    spellings = SPELLINGS | ({wanted: (wanted,)} if wanted and wanted.lower() not in KEYS else {})
    given = [key for key, value in config.items() if value]
    keys = {}
    for split, choices in spellings.items():
        alike = ([key for key in given if key.lower() == choice.lower()] for choice in choices)
        if found := next(filter(None, alike), None):
            keys[split] = tuple(found)

    # Roboflow names all three splits, also those that it did not export.
    places = {split: str(config[keys[split][0]]) for split in SPELLINGS if split in keys}
    if all(ROBOFLOW_PLACE.search(str(portable(place))) for place in places.values()):
        absent = {split for split, place in places.items() if not _find(place, base, root)}
        if absent != places.keys():
            absent -= {split_of([item.name]) for item in root.iterdir() if item.is_dir()}
            return {split: found for split, found in keys.items() if split not in absent}
    return keys


def _read(path: Path) -> dict[str, Any]:
    try:
        # BaseLoader keeps every value as text: a class called `no` or `010` stays that.
        config = yaml.load(read_bytes(path, MAX_YAML_BYTES), yaml.BaseLoader)
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        where = f"{path}, line {mark.line + 1}" if mark else path
        raise InputError(f"{where}: not valid YAML: {error.problem}") from None
    except yaml.YAMLError:
        raise InputError(f"{path}: not UTF-8 text; expected a data.yaml saved as UTF-8") from None
    except RecursionError:
        config = None
    if not isinstance(config, dict) or KEYS.isdisjoint(map(str.lower, config)):
        raise InputError(f"{path}: expected a data.yaml with 'train', 'val' and 'names' entries")
    return {key: value for key, value in config.items() if value not in ("null", "~", "None")}


def _is_texts(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(item, str) and item for item in value)


def _names(config: dict[str, Any], path: Path) -> Names | None:
    if "names" not in config:
        return None
    names = config["names"]
    if isinstance(names, dict):
        numbers = [str(i) for i in range(len(names))]
        if set(names) != set(numbers):
            raise InputError(f"{path}: 'names' must be numbered from 0 without gaps")
        names = [names[number] for number in numbers]
    if not _is_texts(names):
        raise InputError(f"{path}: expected 'names' to list the classes, as in [echinus, scallop]")
    count = config.get("nc", str(len(names)))
    if count != str(len(names)):
        got = repr(count) if isinstance(count, str) else "no number"
        raise InputError(f"{path}: 'nc' is {got}, but 'names' lists {len(names)}")
    return checked([name.strip() for name in names], path)


def _read_entries(
    config: dict[str, Any], path: Path, base: Path, pairing: Pairing, keys: tuple[str, ...]
) -> Part:
    parts = [part for key in keys for part in _read_entry(config, path, base, pairing, key)]
    return parts[0] if len(parts) == 1 else join(parts)


def _read_entry(
    config: dict[str, Any], path: Path, base: Path, pairing: Pairing, key: str
) -> list[Part]:
    places = [config[key]] if isinstance(config[key], str) else config[key]
    if not _is_texts(places):
        raise InputError(f"{path}: expected '{key}' to be a path or a list of paths")
    parts = []
    for place in places:
        found = _locate(place, base, path.parent, f"{path}, '{key}'")
        if found.is_dir():
            entries = pairing.pair(find_images(found))
            parts.append(Part(entries + pairing.orphans(entries, pairing.mirrors(found))))
        elif found.suffix.lower() == ".json":
            parts.append(read_json(found))
        else:
            images = [
                _locate(line, found.parent, path.parent, f"{found}, line {number}")
                for number, line in read_lines(found)
            ]
            parts.append(Part(pairing.pair(images)))
    return parts


def _locate(entry: str, base: Path, root: Path, where: str) -> Path:
    found = _find(entry, base, root) or _find(unquote(entry), base, root)
    if found is None:
        raise InputError(f"{where}: {entry} does not exist, as written or under {root}")
    return found


def _find(entry: str, base: Path, root: Path) -> Path | None:
    """`entry` as written or, as exports hold other computers' paths, its end under `root`."""
    parts = portable(entry).parts
    # An end of one part would match `images` for every split alike.
    ends = (root.joinpath(*parts[start:]) for start in range(max(1, len(parts) - 1)))
    return next((at for at in itertools.chain([base.joinpath(*parts)], ends) if at.exists()), None)
