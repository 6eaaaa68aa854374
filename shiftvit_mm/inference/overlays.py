"""Write drawn results: a JPEG for an image, an MP4 for a video."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from ..errors import UserError
from ..utils.files import write_atomically
from .inputs import InputFile


class OverlayWriter(ExitStack):
    """Holds the video that is being written. Leaving it on an error discards that video."""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self._folder = folder
        self._video: InputFile | None = None

    def write(self, source: InputFile, picture: Image.Image) -> None:
        if source != self._video:
            self.close()
        if not source.is_video:
            with write_atomically(self._folder / f"{source.stem}.jpg", sync=False) as partial:
                picture.save(partial, quality=90, subsampling=0)
            return
        if source != self._video:
            video = _open_video(self._folder / f"{source.stem}.mp4", source.frame_rate(), picture)
            self._video, self._add_frame = source, self.enter_context(video)
        self._add_frame(picture)


@contextmanager
def _open_video(
    path: Path, frame_rate: float, first: Image.Image
) -> Iterator[Callable[[Image.Image], None]]:
    frames = 0

    def add_frame(picture: Image.Image) -> None:
        nonlocal frames
        writer.write(cv2.cvtColor(np.asarray(picture), cv2.COLOR_RGB2BGR))
        frames += 1

    with write_atomically(path) as partial:
        codec = cv2.VideoWriter.fourcc(*"mp4v")
        writer = cv2.VideoWriter(str(partial), codec, frame_rate, first.size)
        if not writer.isOpened():
            raise UserError(f"OpenCV cannot write the video {path}. Try --no-overlays.")
        try:
            yield add_frame
        finally:
            writer.release()
        # OpenCV reports no failure to write, so the file must show that it is whole.
        if cv2.VideoCapture(str(partial), cv2.CAP_FFMPEG).get(cv2.CAP_PROP_FRAME_COUNT) != frames:
            raise UserError(f"{path} could not be written in full. Check that the disk has room.")
