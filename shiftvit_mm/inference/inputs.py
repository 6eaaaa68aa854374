"""Turn the files and folders that a user names into a stream of images."""

import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import cv2
import numpy as np

from ..data.images import convert_image, read_image
from ..data.listing import is_litter, list_images
from ..data.pixels import PixelFormat
from ..errors import UserError
from .base import Origin

_VIDEO_SUFFIXES = {".avi", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".webm", ".wmv"}
_USUAL_FRAME_RATE = 25.0

# Returns RGB, and may be called on any thread.
Read = Callable[[], np.ndarray]


def is_video(path: Path) -> bool:
    return path.suffix.lower() in _VIDEO_SUFFIXES


@dataclass(frozen=True)
class InputFile:
    """`name` is relative to the folder that holds all inputs; `stem` is unique among them."""

    path: Path
    name: str
    stem: str

    @property
    def is_video(self) -> bool:
        return is_video(self.path)

    def _open_video(self) -> cv2.VideoCapture:
        return cv2.VideoCapture(str(self.path), cv2.CAP_FFMPEG)

    def frame_rate(self) -> float:
        rate = self._open_video().get(cv2.CAP_PROP_FPS)
        return rate if rate > 0 else _USUAL_FRAME_RATE

    def frame_count(self) -> int:
        """The number of images, as far as a video's header knows it."""
        if not self.is_video:
            return 1
        return max(1, int(self._open_video().get(cv2.CAP_PROP_FRAME_COUNT)))

    def images(self, pixels: PixelFormat) -> Iterator[tuple[Origin, Read]]:
        """Yield a reader for the image, or for each frame."""
        if not self.is_video:
            yield Origin(self.name, self.stem), lambda: read_image(self.path, pixels)[..., ::-1]
            return
        if not self.path.exists():
            raise UserError(f"There is no {self.path}. Check its name.")
        video, index = self._open_video(), 0
        while (frame := video.read()[1]) is not None:
            origin = Origin(self.name, f"{self.stem}/{index:06d}", index)
            yield origin, partial(convert_image, frame[..., ::-1], pixels, self.path)
            index += 1
        # Some containers only estimate the count from the duration, so a second may be missing.
        if not index or index < self.frame_count() - self.frame_rate():
            raise UserError(f"{self.path} is damaged or not a video: {index} frames were read.")


def find_inputs(inputs: Sequence[str | os.PathLike[str]], skip: Sequence[Path]) -> list[InputFile]:
    """List the named files, and all in the named folders but for their subfolders in `skip`."""
    named = [_absolute(Path(name).expanduser()) for name in inputs]
    skipped = {_absolute(folder) for folder in skip}
    found: dict[Path, None] = {}
    for path in named:
        if not path.is_dir():
            found[path] = None
            continue
        within = skipped - {path, *path.parents}
        files = [file for file in _contents(path) if within.isdisjoint(file.parents)]
        if not files:
            raise UserError(f"{path} holds no images or videos.")
        found.update(dict.fromkeys(files))
    if not found:
        raise UserError("Name at least one image, video or folder.")
    root = os.path.commonpath([path if path.is_dir() else path.parent for path in named])
    names = [path.relative_to(root) for path in found]
    return [
        InputFile(path, name.as_posix(), stem)
        for path, name, stem in zip(found, names, _unique_stems(names), strict=True)
    ]


def _absolute(path: Path) -> Path:
    return Path(os.path.normpath(path.absolute()))  # Links keep the names that the user sees.


def _contents(folder: Path) -> list[Path]:
    videos = (
        path
        for path in folder.rglob("*")
        if is_video(path)
        and path.is_file()
        and not any(map(is_litter, path.relative_to(folder).parts))
    )
    return sorted([*list_images(folder), *videos])


def _unique_stems(names: list[Path]) -> Iterator[str]:
    """Drop each suffix, unless two files would then share a name on a case-blind disk."""
    short = [name.with_suffix("").as_posix() for name in names]
    uses = Counter(stem.casefold() for stem in short)
    # A video's frames go in a folder of its stem's name.
    taken = {folder.as_posix().casefold() for name in names for folder in name.parents}
    for name, stem in zip(names, short, strict=True):
        if uses[stem.casefold()] > 1 or stem.casefold() in taken:
            stem = name.as_posix()
        while stem.casefold() in taken:
            stem += "_"
        taken.add(stem.casefold())
        yield stem
