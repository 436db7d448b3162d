"""Choosing validation images for a set that has none.

An image's name decides its side, so adding images moves none from training to validation.
Neighbouring frames of a video look alike, so numbered names are held out in blocks.
"""

import hashlib
import re
from contextlib import suppress
from typing import NamedTuple

from uwdetect.data.readers.naming import fold
from uwdetect.data.readers.records import Entry
from uwdetect.errors import InputError

ONE_IN = 5  # blocks
BLOCK_LENGTHS = (25, 5, 1)  # the shorter ones serve a set that is too small for the longer
ENOUGH_IMAGES = 10  # with boxes, to do without shorter blocks
LARGEST_SHARE = 0.4  # of the labelled images
SEED = b"uwdetect"  # changing it would move trained-on images into users' val splits

_UPLOAD_PREFIX = re.compile(r"^(?!\d{8})[0-9a-f]{8}-")  # which Label Studio puts before a name
_LAST_NUMBER = re.compile(r"(.*?)(\d+)(\D*)", re.DOTALL)
# A frame's number, then tags whose digits count no frames, as in 0012_cam1 or 0012_1080p.
_NUMBER_AND_TAGS = re.compile(
    r"(.*\D|)(\d{3,})((?:[\W_]+(?:[a-z]+\d?|\d+[a-z]+)|[\W_]*\(\d\))+)", re.DOTALL
)


class _Place(NamedTuple):
    sequence: str  # the name without its number
    number: int | None


def hold_out(entries: list[Entry]) -> set[Entry]:
    """About a fifth of `entries`; none if too few of them are labelled to spare one."""
    places = {entry: _place(entry) for entry in entries if entry.image}
    labelled = [entry for entry in places if entry.file]
    if len({places[entry] for entry in labelled}) < 2:
        return set()
    held: set[Entry] = set()
    for length in BLOCK_LENGTHS:
        # Shorter blocks are added to the longer, so that a growing set only ever gives them back.
        more = held | {entry for entry, place in places.items() if _is_held(place, length)}
        if sum(entry in more for entry in labelled) <= LARGEST_SHARE * len(labelled):
            held = more
        if sum(map(_has_boxes, held)) >= ENOUGH_IMAGES:
            break
    if not any(map(_has_boxes, held)):
        first = min(labelled, key=lambda entry: (not _has_boxes(entry), name_hash(origin(entry))))
        held |= {entry for entry, place in places.items() if place == places[first]}
    return held


def origin(entry: Entry) -> str:
    """The same for Roboflow's augmented copies of one image, which must stay together."""
    return fold(entry.path.stem).partition(".rf.")[0]


def name_hash(name: str) -> int:
    return int.from_bytes(hashlib.sha256(SEED + name.encode(errors="surrogateescape")).digest())


def _place(entry: Entry) -> _Place:
    name = _UPLOAD_PREFIX.sub("", origin(entry))
    found = _NUMBER_AND_TAGS.fullmatch(name) or _LAST_NUMBER.fullmatch(name)
    return _Place(f"{found[1]}/{found[3]}", int(found[2])) if found else _Place(name, None)


def _is_held(place: _Place, block_length: int) -> bool:
    """One of each five blocks is, and a hash says which, so that no step in the numbers misses."""
    if place.number is None:
        return name_hash(place.sequence) < 2**256 // ONE_IN
    group, block = divmod(place.number // block_length, ONE_IN)
    return block == name_hash(f"{place.sequence}/{block_length}/{group}") % ONE_IN


def _has_boxes(entry: Entry) -> bool:
    with suppress(InputError, OSError):  # a bad file is reported when its split is loaded
        return bool(entry.annotation.boxes)
    return True
