"""Check images before training, and settle which way up their labels lie."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from ..errors import UserError
from .findings import Findings
from .images import Header, check_image

T = TypeVar("T")
AS_STORED = "images labelled before their EXIF rotation, which are read as stored"
_CHUNK = 256


def map_files(read: Callable[[str], T], paths: Sequence[str]) -> list[T | UserError]:
    """Read files in threads, which hides a slow disk. A file that fails gives its error."""

    def attempt(path: str) -> T | UserError:
        try:
            return read(path)
        except UserError as error:
            return error.with_traceback(None)

    chunks = [paths[start : start + _CHUNK] for start in range(0, len(paths), _CHUNK)]
    with ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as pool:
        results = pool.map(lambda chunk: list(map(attempt, chunk)), chunks)
        return [result for chunk in results for result in chunk]


def check_images(paths: Sequence[str], findings: Findings) -> list[Header | None]:
    headers = map_files(check_image, paths)
    for header in headers:
        if isinstance(header, UserError):
            findings.add("dropped", "images that cannot be read", header)
    return [None if isinstance(header, UserError) else header for header in headers]


def is_upright(
    header: Header, labelled_size: tuple[int, int], path: str, findings: Findings
) -> bool | None:
    """Tell whether the labels lie on the upright image. None means that they fit neither way."""
    if labelled_size == header.upright_size:
        if header.orientation > 1:
            findings.add("repaired", "images turned upright by their EXIF orientation", path)
        return True
    if labelled_size == (header.width, header.height):
        findings.add("repaired", AS_STORED, path)
        return False
    sizes = "{}x{}, labelled as {}x{}".format(*header.upright_size, *labelled_size)
    findings.add("dropped", "images of another size than their labels", f"{path} ({sizes})")
    return None
