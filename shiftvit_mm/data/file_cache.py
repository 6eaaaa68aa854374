"""The files in which a start leaves what it read of a large dataset, for the next one."""

import hashlib
import os
import sys
import time
import zlib
from contextlib import suppress
from pathlib import Path
from pickle import PicklingError
from typing import Any

import torch

from ..utils.files import write_atomically
from . import plain_pickle

# Reading fewer files is quicker than it is worth a cache.
FEWEST_FILES = 1000
_KEPT_SECONDS = 30 * 24 * 3600
_PACKAGE = Path(__file__).parents[1]
_READERS_CODE = ("data/**/*.py", "data/*.txt", "utils/*.py", "errors.py")


def _software_digest() -> bytes:
    """Of the readers' code, and of every installed library's version."""
    # Importing setuptools adds a folder of its own copies.
    folders = (Path(folder) for folder in sys.path if not str(folder).endswith("_vendor"))
    libraries = {path.name for folder in folders for path in folder.glob("*.dist-info")}
    digest = hashlib.sha256(ascii([sys.version, sys.getfilesystemencoding()]).encode())
    digest.update(ascii(sorted(libraries)).encode())
    for path in sorted(path for pattern in _READERS_CODE for path in _PACKAGE.glob(pattern)):
        digest.update(path.read_bytes())
    return digest.digest()


# Taken at import: code that is edited afterwards is not the code that runs.
_SOFTWARE = _software_digest()


def cache_file(*identity: Any) -> Path:
    name = hashlib.sha256(ascii(identity).encode()).hexdigest()[:24]
    return Path(torch.hub.get_dir()).parent / "shiftvit_mm" / f"{name}.data"


def load(path: Path) -> Any:
    """Return None for a file that is missing, damaged or of other software."""
    with suppress(Exception), path.open("rb") as file:
        if file.read(len(_SOFTWARE)) == _SOFTWARE:
            checksum, content = file.read(4), file.read()
            return plain_pickle.loads(content) if checksum == _checksum(content) else None
    return None


def save(path: Path, value: Any) -> None:
    """A cache that cannot be written costs only time. Old files make room."""
    with suppress(OSError, PicklingError):
        content = plain_pickle.dumps(value)
        with write_atomically(path, sync=False) as partial, partial.open("wb") as file:
            file.writelines([_SOFTWARE, _checksum(content), content])
        for other in path.parent.glob("*.data"):
            if time.time() - os.path.getmtime(other) > _KEPT_SECONDS:  # noqa: PTH204
                other.unlink()


def _checksum(content: bytes) -> bytes:
    return zlib.crc32(content).to_bytes(4)
