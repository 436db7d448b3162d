"""What the names of files, folders and classes say."""

import re
import unicodedata
from collections.abc import Iterable
from urllib.parse import unquote

SPELLINGS = {
    "train": ("train", "training", "trainval"),
    "val": ("val", "valid", "validation"),
    "test": ("test", "testing"),
}
SPLIT_OF = {spelling: split for split, spellings in SPELLINGS.items() for spelling in spellings}


def _word(*choices: str) -> re.Pattern[str]:
    return re.compile(rf"(?<![a-z])(?:{'|'.join(choices)})(?![a-z])", re.IGNORECASE)


SPLIT = _word(*SPLIT_OF)
DEFAULT_SUBSET = _word("default")  # where CVAT puts the tasks that were given no subset
HELD_BACK = _word("dev", "eval(?:uation)?", "h[eo]ld[_ -]?out", "unseen", "benchmark")
IMAGES = _word("images?", "imgs?", "jpegimages")
LABELS = _word("labels?", "annotations?", "annos?", "anns?", "box(?:es)?", "xmls?", "txts?")


def split_of(parts: Iterable[str]) -> str | None:
    """The split that the last telling part of a path names, as `train2017` or `test-A` do."""
    words = SPLIT.findall("/".join(parts))
    return SPLIT_OF.get(words[-1].lower()) if words else None


def fold(name: str) -> str:
    """The same for names that Windows or macOS take as the same."""
    return unicodedata.normalize("NFC", name).casefold()


def name_key(name: str) -> str:
    """`fold`, and the same whether or not a tool wrote the name as a URL does: `dive%202`."""
    return fold(unquote(name))


def class_key(name: str) -> str:
    """The same for `Sea Urchin`, `sea_urchin` and `sea-urchin`."""
    return re.sub(r"[\s_-]+", " ", fold(name)).strip()
