"""`uwdetect check`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from uwdetect.commands.options import Out
from uwdetect.common.files import new_folder
from uwdetect.common.terminal import stdout
from uwdetect.errors import InputError

HELP = "A data set: its folder, data.yaml or COCO .json file."


def check(
    path: Annotated[Path | None, Argument(help=HELP, show_default=False)] = None,
    data: Annotated[Path | None, Option(help="The data set, if it is not given as PATH.")] = None,
    out: Out = Path("runs/check"),
) -> None:
    """Look for problems in a data set.

    Counts its images and boxes, lists what is wrong or was repaired, and draws labelled samples.
    """
    from uwdetect.common.tables import counts_table, findings_lines
    from uwdetect.data.audit import audit
    from uwdetect.data.sheet import draw_sheet
    from uwdetect.media.images import write_image

    source = path or data
    if source is None or (path and data):
        raise InputError("give one data set, as in: uwdetect check my-set")
    audits = audit(source)
    stdout.print(counts_table(audits))
    for line in findings_lines(audits, brief=True):
        stdout.print(line)

    folder = new_folder(out)
    text = "".join(f"{line}\n" for line in findings_lines(audits, brief=False))
    (folder / "findings.txt").write_text(text, encoding="utf-8", errors="backslashreplace")
    for split, found in audits.items():
        if found.data:
            write_image(folder / f"{split}.jpg", draw_sheet(found.data))
    if problems := sum(len(found.findings.problems) for found in audits.values()):
        raise InputError(f"{source} has {problems} problem(s), listed in {folder / 'findings.txt'}")
    stdout.print(f"no problems; labelled samples and every note are in {folder}")
