"""Following the detections of one video, with the BoT-SORT of the `trackers` package."""

from collections.abc import Iterator

import cv2
import numpy as np
import supervision
from trackers import BoTSORTTracker

from uwdetect.media.resizing import extent, fit
from uwdetect.prediction.result import Result
from uwdetect.tracking.animals import Animal, Track
from uwdetect.video.stream import Stream

MEMORY_SECONDS = 2.0  # how long an animal may go unseen, and still be the same one
LEAST_IOU = 0.15  # between where a track should be and its next box
MOTION_SIDE = 640  # pixels. The camera's motion is estimated on frames of half this size.


class Follower:
    def __init__(self, stream: Stream, stride: int, conf: float, numbers: Iterator[int]) -> None:
        self._stream, self._conf, self._numbers = stream, conf, numbers
        self._memory = max(MEMORY_SECONDS, 2.5 * stride / stream.rate)
        self._tracker = BoTSORTTracker(
            lost_track_buffer=round(30 * self._memory),  # which it counts at 30 frames a second
            frame_rate=float(stream.rate / stride),
            minimum_consecutive_frames=1,
            minimum_iou_threshold_first_assoc=LEAST_IOU,
            minimum_iou_threshold_unconfirmed_assoc=LEAST_IOU,
        )
        self._step = 0
        self._tracks: dict[int, Track] = {}  # by the tracker's own numbers
        self._animals: list[Animal] = []
        self._names: tuple[str, ...] = ()

    def add(self, result: Result) -> dict[int, Track]:
        """Takes the next frame. Returns the numbered tracks in it, by their detections' indices."""
        assert result.frame is not None
        seconds, self._names = result.frame.seconds, result.names
        self._step += 1
        seen = {}
        for index, key in self._match(result, seconds):
            if key not in self._tracks:
                self._tracks[key] = Track(self._step, seconds)
            track = self._tracks[key]
            track.add(self._step, seconds, result, index)
            if (
                track.number is None
                and result.scores[index] > self._conf
                and track.is_animal(self._conf)
            ):
                track.number = next(self._numbers)
            if track.number is not None:
                seen[index] = track
        self._end_tracks(before=seconds - 2 * self._memory)
        return seen

    def finish(self) -> list[Animal]:
        self._end_tracks(before=np.inf)
        return sorted(self._animals, key=lambda animal: animal.number)

    def _match(self, result: Result, seconds: float) -> list[tuple[int, int]]:
        """Each detection's index with its track's key, if it has one."""
        small = fit(result.image, MOTION_SIDE)
        # With equal scores it goes by overlap alone, and so follows faint animals too.
        found = supervision.Detections(
            result.boxes * (extent(small) / extent(result.image)),
            confidence=np.ones(len(result)),
            data={"index": np.arange(len(result))},
        )
        tracked = self._tracker.update(found, cv2.cvtColor(small, cv2.COLOR_RGB2BGR), seconds)
        if not len(tracked):
            return []
        pairs = np.column_stack([tracked.data["index"], np.asarray(tracked.tracker_id)]).tolist()
        return [(index, key) for index, key in pairs if key >= 0]

    def _end_tracks(self, before: float) -> None:
        for key in [key for key, track in self._tracks.items() if track.last_seconds < before]:
            track = self._tracks.pop(key)
            if track.number is not None and track.is_animal(self._conf):
                self._animals.append(
                    Animal(
                        number=track.number,
                        video=self._stream.name,
                        name=self._names[track.label],
                        first_seconds=track.first_seconds,
                        last_seconds=track.last_seconds,
                        best_score=track.best_score,
                        best_seconds=track.best_seconds,
                        sightings=len(track.scores),
                        crop=track.crop,
                    )
                )
