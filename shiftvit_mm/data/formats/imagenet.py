"""ImageNet as Kaggle ships it: `train/CLASS/`, a flat `val/` and `LOC_val_solution.csv`.

The two folders may lie under `ILSVRC/Data/CLS-LOC/`.
"""

from pathlib import Path

from ...errors import UserError
from .. import standards
from ..corpus import Corpus
from ..findings import Findings
from ..listing import image_names
from ..probes import is_file, is_folder
from ..source import Location, Source, by_split, subfolders
from ..text import read_table
from .class_folders import Entry, Key, fill_entries, in_folders
from .registry import Format, register_format

_TABLE = "LOC_val_solution.csv"
_IMAGES = Path("ILSVRC/Data/CLS-LOC")


def find(root: Path) -> dict[str, Location]:
    # The user may pass the archive's top, or any folder on the way down to the images.
    tops = [root, root / "meta"]
    tops += [
        root.parents[depth]
        for depth in range(len(_IMAGES.parts))
        if root.parts[-depth - 1 :] == _IMAGES.parts[: depth + 1]
    ]
    if not (top := next((path for path in tops if is_file(path / _TABLE)), None)):
        return {}
    folders = by_split(subfolders(top / _IMAGES if is_folder(top / _IMAGES) else root))
    if "val" not in folders:
        return {}
    train = {"train": Location(str(folders["train"]))} if "train" in folders else {}
    return {**train, "val": Location(str(folders["val"]), str(top / _TABLE))}


def read(source: Source) -> Corpus:
    findings = {split: Findings(split) for split in source.needed}
    entries = {
        split: (_in_table if where.labels else in_folders)(where, findings[split])
        for split, where in source.needed.items()
    }
    classes = standards.classes_of("ImageNet")
    corpus = Corpus(layout="class folders and a table", classes=classes, standard="ImageNet")
    labels: dict[Key, int] = {name: n for n, name in enumerate(standards.imagenet_synsets())}
    fill_entries(corpus, source, entries, labels, findings, [])
    return corpus


def _in_table(location: Location, findings: Findings) -> list[Entry]:
    """A row is an image's stem, and then a WordNet id and a box for each of its objects."""
    rows = [row for row in read_table(location.labels) if row[0].lower() != "imageid"]
    if short := [row for row in rows if len(row) < 2 or not row[1]]:
        raise UserError(f"In {location.labels}, {short[0][0]!r} has no class. Download it again.")
    synsets = {Path(row[0]).stem: row[1].split()[0] for row in rows}
    entries: list[Entry] = []
    for name in image_names(location.images):
        entries.append((f"{location.images}/{name}", synsets.pop(Path(name).stem, None)))
        if entries[-1][1] is None:
            findings.add("dropped", "images without a class", entries[-1][0])
    for stem in synsets:
        findings.add("dropped", "listed images that are missing", stem)
    return entries


register_format(
    Format(
        name="imagenet",
        task="classification",
        layout=f"ImageNet: train/CLASS/ and a flat val/ with {_TABLE}",
        find=find,
        read=read,
    )
)
