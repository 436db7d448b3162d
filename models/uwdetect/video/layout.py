"""Whether a video file is as long and as regular as its own headers say.

FFmpeg stops at a file's end without complaint, and steps over what it cannot parse, so it cannot
tell. A container is a chain of parts, each of which begins with its length. This follows the chain.
"""

import os
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

HEADER_BYTES = 24  # enough for a part's header in every container here


class Faults(NamedTuple):
    is_cut: bool = False
    broken_at: int | None = None  # the place of the first header that makes no sense


class Part(NamedTuple):
    length: int | None  # with its header; None if it runs to the end of the file
    inner_at: int = 0  # where the chain goes on inside it, if it does
    has_more: bool = False  # whether other parts must follow it, if anything does
    is_inner: bool = False  # whether it belongs inside another part


Parser = Callable[[bytes], Part | None]  # None if the bytes are no header


def find_faults(path: Path) -> Faults:
    with path.open("rb", buffering=0) as file:
        size, start = os.fstat(file.fileno()).st_size, file.read(1024)
        parse = _choose_parser(start)
        if parse is None:
            return Faults(is_cut=_is_cut_transport_stream(start, size))
        position, promised, has_more = 0, 0, False
        while position < size:
            header = os.pread(file.fileno(), HEADER_BYTES, position)
            part = parse(header.ljust(HEADER_BYTES, b"\xff"))  # a cut header runs past the end
            if part is None or (part.is_inner and position >= promised and not has_more):
                # Cameras append data of their own, and recorders leave unused room as zeros.
                is_unused = not any(
                    header + os.pread(file.fileno(), 4096, max(position, size - 4096))
                )
                if position < promised or (has_more and not is_unused):
                    return Faults(promised > size, position)
                break
            has_more |= part.has_more
            promised = max(promised, position + (part.length or part.inner_at))
            position += part.inner_at or part.length or size
        return Faults(promised > size)


def _choose_parser(start: bytes) -> Parser | None:
    if start[4:8] in _MP4_BOXES:
        return _mp4_box
    parsers: dict[bytes, Parser] = {
        _MATROSKA_START.to_bytes(4): _matroska_element,
        b"RIFF": _avi_chunk,
        b"FLV": _flv_tag,
        b"\x00\x00\x01\xba": _mpeg_packet,
        _WMV_OBJECTS[0]: _wmv_object,
    }
    return next((parse for magic, parse in parsers.items() if start.startswith(magic)), None)


_MP4_BOXES = (
    *(b"ftyp", b"moov", b"mdat", b"moof", b"mfra", b"free", b"skip", b"wide"),
    *(b"sidx", b"styp", b"emsg", b"prft", b"uuid", b"meta", b"udta", b"pnot"),
)


def _mp4_box(header: bytes) -> Part | None:
    length, kind = int.from_bytes(header[:4]), header[4:8]
    if kind not in _MP4_BOXES:
        return None
    length = int.from_bytes(header[8:16]) if length == 1 else length
    return Part(length or None, has_more=kind == b"moof")  # a file in fragments


_MATROSKA_START, _MATROSKA_SEGMENT, _MATROSKA_CLUSTER = 0x1A45DFA3, 0x18538067, 0x1F43B675


def _matroska_element(header: bytes) -> Part | None:
    # An id and a length; the leading zeros of each say how many more bytes it has.
    id_bytes = 9 - header[0].bit_length()
    length_bytes = 9 - header[id_bytes].bit_length()
    if id_bytes > 4 or length_bytes > 8:
        return None
    content_at, unknown = id_bytes + length_bytes, (1 << 7 * length_bytes) - 1
    length = int.from_bytes(header[id_bytes:content_at]) & unknown
    kind = int.from_bytes(header[:id_bytes])
    if kind not in (_MATROSKA_SEGMENT, _MATROSKA_CLUSTER):
        return Part(content_at + length, is_inner=kind != _MATROSKA_START)
    is_live = length == unknown
    return Part(None if is_live else content_at + length, content_at, has_more=is_live)


def _avi_chunk(header: bytes) -> Part | None:
    kind, length = header[:4], int.from_bytes(header[4:8], "little")
    if not all(32 <= letter < 127 for letter in kind):
        return None
    if kind not in (b"RIFF", b"LIST"):
        return Part(8 + length + length % 2, is_inner=True)
    is_live = length in (0, 0xFFFFFFFF)
    return Part(None if is_live else 8 + length, inner_at=12, has_more=is_live)


def _flv_tag(header: bytes) -> Part | None:
    if header.startswith(b"FLV"):
        return Part(int.from_bytes(header[5:9]) + 4, has_more=True)
    is_sound_video_or_data = header[0] & 0x1F in (8, 9, 18)
    return Part(15 + int.from_bytes(header[1:4])) if is_sound_video_or_data else None


def _mpeg_packet(header: bytes) -> Part | None:
    if not header.startswith(b"\x00\x00\x01") or header[3] < 0xBA:
        return None
    if header[3] == 0xBA:  # the header of a pack, in MPEG-2 or MPEG-1
        return Part(14 + (header[13] & 7) if header[4] >> 6 == 1 else 12)
    return Part(6 + int.from_bytes(header[4:6]))


# How the identifiers of a WMV file's header, data and index begin.
_WMV_OBJECTS = (b"\x30\x26\xb2\x75", b"\x36\x26\xb2\x75", b"\x90\x08\x00\x33")


def _wmv_object(header: bytes) -> Part | None:
    length = int.from_bytes(header[16:24], "little")
    return Part(length or None) if header.startswith(_WMV_OBJECTS) else None


def _is_cut_transport_stream(start: bytes, size: int) -> bool:
    """Its packets have one size, and each has the byte 0x47 in the same place."""
    shapes = ((188, 0), (192, 4), (204, 0))
    return any(size % packet for packet, at in shapes if start[at::packet][:4] == b"\x47" * 4)
