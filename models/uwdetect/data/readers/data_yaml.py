"""data.yaml: where the splits are, and what the classes are called."""

from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import yaml

from uwdetect.data.readers.classes import checked, is_class_list, read_class_lists
from uwdetect.data.readers.folder import from_folder, from_json, read_json
from uwdetect.data.readers.naming import SPELLINGS
from uwdetect.data.readers.pairing import Pairing
from uwdetect.data.readers.records import Layout, Names, Part, join
from uwdetect.data.readers.text import portable, read_bytes, read_lines
from uwdetect.errors import InputError
from uwdetect.listing import find_images

MAX_YAML_BYTES = 1 << 20
KEYS = {"path", "names", "rename", "ignore", *SPELLINGS}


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
    spellings = SPELLINGS | ({wanted: (wanted,)} if wanted and wanted not in KEYS else {})
    keys = {split: next(filter(config.get, keys), None) for split, keys in spellings.items()}
    if any(keys.values()):
        names = names or read_class_lists([f for f in base.glob("[!.]*") if is_class_list(f.name)])
        pairing = Pairing(names is not None, keypoints)
        read = cache(partial(_read_split, config, path, base, pairing))
        layout = Layout(path, {split: partial(read, key) for split, key in keys.items() if key})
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
    if not isinstance(config, dict) or not KEYS & config.keys():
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


def _read_split(config: dict[str, Any], path: Path, base: Path, pairing: Pairing, key: str) -> Part:
    places = [config[key]] if isinstance(config[key], str) else config[key]
    if not _is_texts(places):
        raise InputError(f"{path}: expected '{key}' to be a path or a list of paths")
    parts = []
    for place in places:
        found = _locate(place, base, path.parent, f"{path}, '{key}'")
        if found.is_dir():
            entries = pairing.pair(find_images(found, recursive=True))
            parts.append(Part(entries + pairing.orphans(entries, pairing.mirrors(found))))
        elif found.suffix.lower() == ".json":
            parts.append(read_json(found))
        else:
            images = [
                _locate(line, found.parent, path.parent, f"{found}, line {number}")
                for number, line in read_lines(found)
            ]
            parts.append(Part(pairing.pair(images)))
    return parts[0] if len(parts) == 1 else join(parts)


def _locate(entry: str, base: Path, root: Path, where: str) -> Path:
    """`entry` as written or, as exports hold other computers' paths, its end under `root`."""
    parts = portable(entry).parts
    if (written := base.joinpath(*parts)).exists():
        return written
    # An end of one part would match `images` for every split alike.
    for start in range(max(1, len(parts) - 1)):
        if (candidate := root.joinpath(*parts[start:])).exists():
            return candidate
    raise InputError(f"{where}: {entry} does not exist, as written or under {root}")
