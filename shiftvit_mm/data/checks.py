"""Check images before training, and settle which way up their labels lie."""

from collections.abc import Sequence

from ..errors import UserError
from .findings import Findings
from .images import Header, check_image
from .parallel import map_files

AS_STORED = "images labelled before their EXIF rotation, which are read as stored"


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
