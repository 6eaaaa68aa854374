"""Tell whether a file is a whole checkpoint that is safe to load, before loading it."""

import io
import mmap
import re
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from pickle import UnpicklingError

import torch
from safetensors import safe_open
from torch import Tensor

from ..errors import UserError
from .pickle_scan import UnsafePickleError, scan_pickle

SAFETENSORS_META_KEY = "shiftvit_mm"
SAFETENSORS_CHECKSUM_KEY = "shiftvit_mm.crc32"
# torch does not compress, and weights that were zipped again shrink by about a tenth.
_MOST_EXPANSION = 4
_CHUNK_BYTES = 2**20
# Before torch 1.6: a magic number, a protocol, the machine, the content, the storages' keys.
_LEGACY_PICKLES = 5


class DamagedCheckpointError(UserError):
    """The file's bytes or weights are spoilt, as opposed to holding something that is refused."""


def check_file(path: Path, source: object) -> None:
    """Raise `DamagedCheckpointError` for a spoilt file, and `UserError` for an unsafe one.

    Args:
        path: A .safetensors file, or one that `torch.save` wrote.
        source: What messages call it.
    """
    with explain_read_errors(source), path.open("rb") as file:
        if path.suffix == ".safetensors":
            _check_safetensors(path)
        elif file.peek().startswith(b"PK\x03\x04"):
            _check_zip(file, path.stat().st_size)
        else:
            _check_legacy(file, path.stat().st_size)


def checksum(meta: str, tensors: Iterable[tuple[str, Tensor]]) -> str:
    """Return what our .safetensors files keep under `SAFETENSORS_CHECKSUM_KEY`.

    Args:
        meta: The text under `SAFETENSORS_META_KEY`.
        tensors: Names and their tensors, on the CPU and in any order.
    """
    total = zlib.crc32(meta.encode())
    for name, tensor in tensors:
        header = zlib.crc32(f"{name} {tensor.dtype} {list(tensor.shape)}".encode())
        total += zlib.crc32(tensor.flatten().view(torch.uint8).numpy().data, header)
    return f"{total % 2**32:08x}"


@contextmanager
def explain_read_errors(source: object) -> Iterator[None]:
    """Turn what reading a checkpoint raises into a `UserError` that names `source`."""
    try:
        yield
    except PermissionError as error:
        raise UserError(f"{source} may not be read. Check its permissions.") from error
    except (UserError, MemoryError):
        raise
    except Exception as error:  # A cut file fails in a different way at each length.
        if reason := _refusal(error):
            raise UserError(
                f"{source} {reason}. It was refused and nothing in it was run. Ask its author for "
                "the weights alone."
            ) from error
        raise DamagedCheckpointError(
            f"{source} is cut short, damaged or not a checkpoint. Copy or download it again."
        ) from error


def _refusal(error: Exception) -> str | None:
    if isinstance(error, UnsafePickleError):
        return str(error)
    culprit = re.search(r"GLOBAL (\S+)|the attribute \S+", str(error))
    if isinstance(error, UnpicklingError) and culprit:
        return f"holds more than tensors and plain data: it refers to {culprit[1] or culprit[0]}"
    return None


def _check_safetensors(path: Path) -> None:
    with safe_open(path, "pt") as file:
        metadata = file.metadata() or {}
        if expected := metadata.get(SAFETENSORS_CHECKSUM_KEY):
            tensors = ((name, file.get_tensor(name)) for name in file.keys())  # noqa: SIM118
            if checksum(metadata[SAFETENSORS_META_KEY], tensors) != expected:
                raise ValueError("the checksum differs")


def _check_zip(file: io.BufferedReader, size: int) -> None:
    with zipfile.ZipFile(file) as archive:
        entries = archive.infolist()
        if sum(entry.file_size for entry in entries) > _MOST_EXPANSION * size + _CHUNK_BYTES:
            raise UnsafePickleError(f"unpacks to over {_MOST_EXPANSION} times its size")
        pickles = [entry for entry in entries if entry.filename.lower().endswith("/data.pkl")]
        if not pickles:
            raise ValueError("another kind of archive")
        for entry in entries:
            if not entry.CRC:  # torch can be told to write none.
                del entry.CRC
            with archive.open(entry) as member:
                while member.read(_CHUNK_BYTES):  # zipfile compares the CRC at the end.
                    pass
        for entry in pickles:
            scan_pickle(io.BytesIO(archive.read(entry)), size)


def _check_legacy(file: io.BufferedReader, size: int) -> None:
    if not file.peek().startswith(b"\x80"):
        raise ValueError("not a pickle")
    # A file would allocate whatever length a string declares, and a map does not.
    with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as mapped:
        for _ in range(_LEGACY_PICKLES):
            scan_pickle(mapped, size)
    # The format has no checksums, and only loading tells whether all of its storages are there.
    torch.load(file, map_location="cpu", weights_only=True)
