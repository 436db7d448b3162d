"""From videos to a survey, with a copy of each video that shows the animals' numbers."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import numpy as np

from uwdetect.common.extras import check_extra
from uwdetect.common.files import NameGiver, StrPath, new_folder
from uwdetect.common.stopping import StopRequest
from uwdetect.common.terminal import progress_bar
from uwdetect.errors import InputError
from uwdetect.media.arrays import is_in_memory
from uwdetect.media.draw import draw_boxes
from uwdetect.prediction.result import Result
from uwdetect.prediction.sources import Source, expand, is_image_file
from uwdetect.tracking.survey import Survey
from uwdetect.video.stream import Stream
from uwdetect.video.writing import recording

FAINT_SHARE = 0.4  # of `conf`: fainter boxes keep a track alive, and show that it is doubtful


def videos_among(sources: Iterable[Source]) -> list[Source]:
    """A folder's photos are passed over."""
    check_extra("track", "tracking", "trackers")
    videos = []
    for source in sources:
        found = [] if is_in_memory(source) else [x for x in expand(source) if not is_image_file(x)]
        if not found:
            name = "an array" if is_in_memory(source) else source
            raise InputError(f"{name}: tracking needs a video or a camera; photos are for predict")
        videos += found
    return videos


def survey(
    results: Iterator[Result],
    names: Sequence[str],
    conf: float,
    stride: int,
    out: StrPath,
    pictures: bool,
) -> Survey | None:
    """None if there was no frame. However it ends, the files report what was seen until then."""
    from uwdetect.tracking.following import Follower  # which takes a second to import

    found, numbers, stems = None, itertools.count(1), NameGiver()
    with StopRequest() as stop, ExitStack() as ending, progress_bar() as bar:
        frames = stop.until_requested(bar.track(results, description="tracking"))
        for stream, own in itertools.groupby(
            frames, lambda result: result.frame and result.frame.stream
        ):
            assert isinstance(stream, Stream)
            if found is None:  # not before, so that a failure leaves no empty folder
                found = Survey(new_folder(out), tuple(names))
                ending.callback(found.save)
            stream = replace(stream, name=stems.give(stream.name))
            follower = Follower(stream, stride, conf, numbers)
            try:
                with ExitStack() as stack:
                    path = Path(found.folder, f"{stream.name}.mp4")
                    record = stack.enter_context(recording(path, stream)) if pictures else None
                    for result in own:
                        assert result.frame is not None
                        found.seconds[stream.name] = result.frame.seconds
                        marks = {
                            i: (track.number, track.label)
                            for i, track in follower.add(result).items()
                        }
                        if record:
                            record(result.frame, _numbered_picture, result, marks)
            finally:
                found.animals += follower.finish()
    return found


def _numbered_picture(result: Result, marks: dict[int, tuple[int, int]]) -> np.ndarray:
    """`marks` has the number and the label of some of its detections."""
    numbers, labels = np.array(list(marks.values()), np.int64).reshape(-1, 2).T
    captions = [str(number) for number in numbers]
    return draw_boxes(
        result.image, result.boxes[list(marks)], labels, result.names, captions=captions
    )
