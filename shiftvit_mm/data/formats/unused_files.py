"""Count the files of a data folder that its format did not use."""

from collections.abc import Iterable
from functools import cache
from itertools import chain

from ..corpus import Corpus, Part
from ..findings import Findings
from ..listing import file_names, is_image
from ..source import Source, split_in

_LABEL_SUFFIXES = (".json", ".xml", ".txt", ".csv", ".yaml", ".yml")


def fill_and_count_unused(
    corpus: Corpus,
    source: Source,
    parts: dict[str, Part],
    accounted: Iterable[str],
    *,
    stratify: bool = False,
) -> None:
    """Fill a corpus, and count the files that are neither samples nor `accounted` for."""
    corpus.fill(source, parts, stratify=stratify)
    if not source.is_whole_folder:
        return
    paths = (sample.path for part in parts.values() for sample in part.samples)
    seen, findings = set(chain(accounted, paths)), Findings("the folder")
    is_training_read = source.needed == source.locations
    split_of = cache(split_in)
    for name in file_names(source.root):
        if (path := f"{source.root}/{name}") in seen:
            continue
        split = split_of(name.rpartition("/")[0])
        if not is_training_read and split != "val":
            continue
        if split == "test":
            findings.add("noted", "unused files of the test split", path)
        elif is_image(name):
            findings.add("noted", "unused images, to which no label that was read refers", path)
        elif name.lower().endswith(_LABEL_SUFFIXES):
            findings.add("noted", f"unused text files, no part of the {corpus.layout}", path)
        else:
            findings.add("noted", "unused files of a kind that is not read", path)
    corpus.findings += findings.all()
