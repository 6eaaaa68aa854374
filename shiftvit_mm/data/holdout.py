"""Hold a part of one split out for validation, with no near copy of it left in training."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Hashable, Sequence
from itertools import pairwise

import numpy as np
from PIL import Image

from .images import open_image
from .parallel import map_files
from .probes import repeatable
from .text import clean_name

HELD_OUT_SHARE = 0.2
# As in clip3_frame0042, street_mp4-0042 (Roboflow) and video7_0042.
_FRAME = re.compile(
    r"(.*(?:frames?|[._-](?:mp4|mov|avi|mkv|webm)|(?:clip|video|vid|seq)[\w-]*?[_-]))[_-]?\d+"
    r"(?:[._][a-z]{3,4})*",
    re.IGNORECASE,
)
_THUMBNAIL_SIDE = 16
# Neighbours are frames of one scene if they differ by this share of what other pairs do.
_NEAR_SHARE = 0.25
_PAIRS_SAMPLED = 200
# Past this, decoding would take minutes, and the files' names and bytes alone make the groups.
_MOST_PIXELS_COMPARED = 2_000_000_000
# One clip that is most of a class cannot stay on one side. It is cut into stretches.
_LONGEST_CLIP_SHARE = 0.8


def photo_key(name: str) -> bytes:
    """Orders the images, so that no numbering, order on disk or machine changes the split."""
    # Roboflow names the augmented copies of a photo `<photo>.rf.<hash>`.
    return hashlib.sha256(clean_name(name.partition(".rf.")[0]).encode()).digest()


def hold_out(
    names: Sequence[str], groups: Sequence[Hashable], strata: Sequence[Hashable]
) -> list[bool]:
    """Choose a fifth of each stratum's photos, in whole groups.

    Args:
        names: Each image's path, from the dataset's root and with forward slashes.
        groups: The same value for images that must stay together.
        strata: The same value for images of which a fifth is wanted, such as those of a class.
    """
    photos: dict[Hashable, dict[Hashable, set[bytes]]] = defaultdict(lambda: defaultdict(set))
    for name, group, stratum in zip(names, groups, strata, strict=True):
        photos[stratum][group].add(photo_key(name))
    held = set()
    for by_group in photos.values():
        total, taken = sum(map(len, by_group.values())), 0
        for group, keys in sorted(by_group.items(), key=lambda item: min(item[1])):
            is_wanted = taken < max(1, round(total * HELD_OUT_SHARE))
            if is_wanted and 2 * (taken + len(keys)) <= total:
                held.add(group)
                taken += len(keys)
    return [group in held for group in groups]


def near_copy_groups(
    names: Sequence[str],
    paths: Sequence[str],
    contents: Sequence[int],
    strata: Sequence[Hashable],
    pixels: int,
) -> list[int]:
    """Number the images so that identical files, Roboflow's siblings and a clip's frames agree."""
    parents = list(range(len(names)))

    def find(index: int) -> int:
        while parents[index] != index:
            parents[index] = parents[parents[index]]
            index = parents[index]
        return index

    for keys in contents, [photo_key(name) for name in names]:
        first: dict[Hashable, int] = {}
        for index, key in enumerate(keys):
            parents[find(index)] = find(first.setdefault(key, index))
    thumbnails = map_files(_thumbnail, paths) if pixels <= _MOST_PIXELS_COMPARED else None
    members = defaultdict(list)
    for index in sorted(range(len(names)), key=lambda index: _natural_order(names[index])):
        members[strata[index]].append(index)
    for indices in members.values():
        looks = thumbnails and [thumbnails[index] for index in indices]
        for clip in _clips([names[index] for index in indices], looks):
            for place in clip:
                parents[find(indices[place])] = find(indices[clip[0]])
    return [find(index) for index in range(len(names))]


def _clips(names: list[str], thumbnails: Sequence[object] | None) -> list[range]:
    """Return the stretches of neighbours that are frames of one clip, by name or by look."""
    prefixes = [
        match and match[1] for match in (_FRAME.fullmatch(n.partition(".rf.")[0]) for n in names)
    ]
    follows = np.array([bool(a) and a == b for a, b in pairwise(prefixes)], bool)
    if thumbnails and len(names) > 2:
        blank = bytes(_THUMBNAIL_SIDE**2)  # For a file that Pillow cannot read.
        is_seen = np.array([isinstance(each, bytes) for each in thumbnails])
        joined = b"".join(each if isinstance(each, bytes) else blank for each in thumbnails)
        looks = np.frombuffer(joined, np.uint8).reshape(len(names), -1).astype(np.int16)
        first, second = np.random.default_rng(0).integers(len(names), size=(2, _PAIRS_SAMPLED))
        usual = np.quantile(np.abs(looks[first] - looks[second]).mean(1), 0.75)
        is_near = np.abs(np.diff(looks, axis=0)).mean(1) < _NEAR_SHARE * usual
        follows |= is_near & is_seen[1:] & is_seen[:-1]
    clips = []
    for start, end in pairwise([0, *np.flatnonzero(~follows) + 1, len(names)]):
        is_too_long = end - start > _LONGEST_CLIP_SHARE * len(names)
        length = max(1, round(len(names) * HELD_OUT_SHARE)) if is_too_long else end - start
        clips += [range(at, min(at + length, end)) for at in range(start, end, length)]
    return clips


def _natural_order(name: str) -> str:
    return re.sub(r"\d+", lambda number: number[0].zfill(20), name)


@repeatable
def _thumbnail(path: str) -> bytes:
    with open_image(path) as image:
        image.draft("L", (_THUMBNAIL_SIDE, _THUMBNAIL_SIDE))
        return image.convert("L").resize((_THUMBNAIL_SIDE,) * 2, Image.Resampling.BOX).tobytes()
