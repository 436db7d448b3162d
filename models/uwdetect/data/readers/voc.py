"""Pascal VOC annotations: an XML file per image, in pixels."""

from contextlib import suppress
from pathlib import Path
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from uwdetect.data.readers.records import Annotation, Box
from uwdetect.data.readers.text import parse_number, read_bytes
from uwdetect.errors import InputError


def read_voc(path: Path) -> Annotation:
    root, lines = _parse(path)
    if root.tag != "annotation":
        hint = "; export from CVAT as COCO, YOLO or Pascal VOC" if root.tag == "annotations" else ""
        raise InputError(f"{path}: expected Pascal VOC's <annotation>, got <{root.tag}>{hint}")
    boxes, size = [], None
    for element in root.iter():
        if element.tag not in ("object", "size"):
            continue
        where = f"{path}, line {lines[element]}"
        try:
            if element.tag == "object":
                boxes.append(_box(element, where))
            elif all(element.findtext(side, "").strip() for side in ("width", "height")):
                size = parse_number(_text(element, "width")), parse_number(_text(element, "height"))
        except ValueError as error:
            raise InputError(f"{where}: {error}") from None
    return Annotation(boxes, True, size)


def _parse(path: Path) -> tuple[Element, dict[Element, int]]:
    """The tree, and each element's line, which ElementTree's own parser does not keep."""
    data, builder, parser = read_bytes(path), TreeBuilder(), expat.ParserCreate()
    lines = {}

    def start(tag: str, attributes: dict[str, str]) -> None:
        lines[builder.start(tag.lower(), attributes)] = parser.CurrentLineNumber

    def refuse(*_: object) -> None:
        raise ValueError("it declares entities")

    parser.StartElementHandler = start
    parser.EndElementHandler = builder.end
    parser.CharacterDataHandler = builder.data
    parser.EntityDeclHandler = refuse
    try:
        parser.Parse(data, True)
    except (expat.ExpatError, ValueError, LookupError) as error:
        cause = expat.ErrorString(error.code) if isinstance(error, expat.ExpatError) else error
        where = f"{path}, line {parser.CurrentLineNumber}"
        raise InputError(f"{where}: not valid UTF-8 XML: {cause}") from None
    return builder.close(), lines


def _box(element: Element, where: str) -> Box:
    bounds = element.find("bndbox")
    if bounds is None:
        raise ValueError("<object> has no <bndbox>")
    left, top, right, bottom = (
        parse_number(_text(bounds, tag)) for tag in ("xmin", "ymin", "xmax", "ymax")
    )
    difficult = element.findtext("difficult", "").strip().lower() in ("1", "true")
    remark = "boxes marked difficult, which evaluation forgives" if difficult else ""
    name, corners = _text(element, "name"), (left, top, right, bottom)
    return Box(
        name, corners, where, remark=remark, difficult=difficult, rotation=_rotation(element)
    )


def _rotation(element: Element) -> float:
    """CVAT keeps it among the object's attributes, where a user's own may be any text."""
    for attribute in element.iterfind("attributes/attribute"):
        if attribute.findtext("name", "").strip() == "rotation":
            with suppress(ValueError):
                return float(attribute.findtext("value", ""))
    return 0.0


def _text(element: Element, tag: str) -> str:
    if text := element.findtext(tag, "").strip():
        return text
    raise ValueError(f"<{element.tag}> has no <{tag}>")
