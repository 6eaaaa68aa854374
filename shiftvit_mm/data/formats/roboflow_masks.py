"""Roboflow's PNG masks: `{train,valid}/` with `a.jpg`, `a_mask.png` and `_classes.csv`."""

import re
from pathlib import Path

from ...errors import UserError
from ..class_lists import find_class_list, read_class_list
from ..findings import Findings
from ..listing import image_names
from ..probes import is_file
from ..source import UNSPLIT, Location, Source, by_split, subfolders
from .mask_folders import MaskCorpus, Pairs, pair_files, read_masks
from .registry import Format, register_format

_MASK_NAME = re.compile(r"_mask\.\w+$", re.IGNORECASE)
_CLASS_LIST = "_classes.csv"


def find(root: Path) -> dict[str, Location]:
    names = image_names(root)
    owners = {_MASK_NAME.sub("", name).casefold() for name in names if _MASK_NAME.search(name)}
    paired = {name.partition("/")[0] for name in names if owners and _stem(name) in owners}
    if not paired:
        return {}
    folders = by_split([path for path in subfolders(root) if path.name in paired])
    return {
        split: Location(str(folder), str(folder))
        for split, folder in (folders or {UNSPLIT: root}).items()
    }


def _stem(name: str) -> str:
    return name.rpartition(".")[0].casefold()


def read(source: Source) -> MaskCorpus:
    paths = [Path(where.images, _CLASS_LIST) for where in source.locations.values()]
    lists = [read_class_list(path) for path in paths if is_file(path)]
    if lists and lists[0][1:] != lists[-1][1:]:
        raise UserError(f"{paths[0]} and {paths[1]} list different classes. Export both together.")
    listed = lists[0] if lists else find_class_list(Path(source.root))
    return read_masks(source, _pair, "masks beside their images", listed)


def _pair(location: Location, findings: Findings) -> Pairs:
    names = image_names(location.images)
    images = [name for name in names if not _MASK_NAME.search(name)]
    pairs = pair_files(location, images, list(filter(_MASK_NAME.search, names)), findings)
    pairs.accounted.append(f"{location.images}/{_CLASS_LIST}")
    return pairs


register_format(
    Format(
        name="roboflow_masks",
        task="segmentation",
        layout="Roboflow's PNG masks: {train,valid}/a.jpg with a_mask.png and _classes.csv",
        find=find,
        read=read,
    )
)
