"""Check images before training, and settle which way up their labels lie."""

from collections.abc import Sequence

from ..errors import UserError
from .findings import Findings
from .images import MAX_ASPECT_RATIO, Header, check_image, read_raster
from .parallel import map_files
from .plain_pickle import storable
from .probes import repeatable

UNREADABLE = "images that cannot be read"
AS_STORED = "images labelled before their EXIF rotation, which are read as stored"

storable(Header)
repeatable(check_image)


def check_images(paths: Sequence[str], findings: Findings) -> list[Header | None]:
    """Return each image's header, or None for one that is dropped."""
    results = zip(paths, map_files(check_image, paths), strict=True)
    return [_if_usable(path, header, findings) for path, header in results]


def _if_usable(path: str, header: Header | UserError, findings: Findings) -> Header | None:
    if isinstance(header, UserError):
        findings.add("dropped", UNREADABLE, header)
        return None
    if max(header.width, header.height) > MAX_ASPECT_RATIO * min(header.width, header.height):
        reason = f"images over {MAX_ASPECT_RATIO} times as long as they are wide"
        findings.add("dropped", reason, f"{path} ({header.width}x{header.height})")
        return None
    if header.has_more_frames:
        findings.add("noted", "images with several frames, of which the first is read", path)
    if not header.is_plain:
        findings.special_headers[path] = header
    return header


def find_damaged(paths: Sequence[str], findings: Findings) -> set[str]:
    """Decode images, whose check may have skipped their middle, and return those that fail."""
    results = zip(paths, map_files(_decode, paths), strict=True)
    errors = {path: error for path, error in results if error}
    for error in errors.values():
        findings.add("dropped", UNREADABLE, error)
    return set(errors)


@repeatable
def _decode(path: str) -> None:
    read_raster(path)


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
