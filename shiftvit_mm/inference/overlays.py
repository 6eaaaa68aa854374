"""Write drawn results: a JPEG for an image, an MP4 for a video."""

from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from ..errors import UserError
from .inputs import InputFile


class OverlayWriter:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._source: InputFile | None = None
        self._video: cv2.VideoWriter | None = None

    def write(self, source: InputFile, picture: Image.Image) -> None:
        path = self._folder / f"{source.stem}.{'mp4' if source.is_video else 'jpg'}"
        path.parent.mkdir(parents=True, exist_ok=True)
        if not source.is_video:
            picture.save(path, quality=90, subsampling=0)
            return
        if self._video is None or source != self._source:
            self.close()
            codec = cv2.VideoWriter.fourcc(*"mp4v")
            self._source = source
            self._video = cv2.VideoWriter(str(path), codec, source.frame_rate(), picture.size)
            if not self._video.isOpened():
                raise UserError(f"OpenCV cannot write the video {path}. Try --no-overlays.")
        self._video.write(cv2.cvtColor(np.asarray(picture), cv2.COLOR_RGB2BGR))

    def close(self) -> None:
        if self._video is not None:
            self._video.release()
