"""Find the file that an annotation names, however its tool or system spelt the path."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from pathlib import Path

from ...errors import UserError
from ..listing import IMAGE_FOLDERS, image_names
from ..probes import is_file
from ..source import split_in
from ..text import on_disk, path_parts


def shared_tail(first: Sequence[str], second: Sequence[str]) -> int:
    """Count the parts that two paths share at their ends, in any letter case."""
    pairs = zip(reversed(first), reversed(second), strict=False)
    differing = (depth for depth, (a, b) in enumerate(pairs) if a.casefold() != b.casefold())
    return next(differing, min(len(first), len(second)))


class Tails:
    """Paths by their last parts, in any letter case, so that namesakes cost no search."""

    def __init__(self, names: Iterable[str], parts_of: Callable[[str], list[str]] = path_parts):
        self._names: dict[str, list[str]] = defaultdict(list)
        for name in names:
            parts = parts_of(name)
            for start in range(len(parts)):
                self._names["/".join(parts[start:]).casefold()].append(name)

    def closest(self, parts: Sequence[str]) -> tuple[int, list[str]]:
        """Return the most parts that any path shares with the end of `parts`, and those paths."""
        depth, names = 0, []
        while depth < len(parts):
            if not (longer := self._names.get("/".join(parts[-depth - 1 :]).casefold())):
                break
            depth, names = depth + 1, longer
        return depth, names


class ImageIndex:
    """The images under a folder, by file name."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        names = image_names(folder)
        self._tails = Tails(names)
        self._parents = {name.rpartition("/")[0] for name in names}
        self._parent_names = {"".join(path_parts(p)[-1:]).casefold() for p in self._parents}

    def __bool__(self) -> bool:
        return bool(self._parents)

    def locate(self, names: Sequence[str], annotation_file: str) -> list[str | None]:
        """Return the path of each name, preferring the folders of the annotation file's split."""
        affinity = self._affinities(annotation_file)
        wanted = [path_parts(name) or [""] for name in names]

        @cache
        def in_split(file_name: str) -> list[str]:
            namesakes = self._tails.closest([file_name])[1]
            return [name for name in namesakes if affinity[name.rpartition("/")[0]] >= 0]

        # Splits often number their files alike: a missing one must not come from another split.
        has_own_images = any(in_split(parts[-1]) for parts in wanted)
        paths: list[str | None] = []
        for name, parts in zip(names, wanted, strict=True):
            depth, some = self._tails.closest(parts)
            if depth == 1 and len(parts) > 1 and parts[-2].casefold() in self._parent_names:
                some = []
            elif depth == 1 and has_own_images:
                some = in_split(parts[-1])
            if some:
                best = some[0] if len(some) == 1 else self._best(parts, some, affinity)
                paths.append(f"{self._folder}/{best}")
            else:
                outside = Path(self._folder, on_disk(name))
                paths.append(str(outside) if is_file(outside) else None)
        return paths

    def _affinities(self, annotation_file: str) -> dict[str, int]:
        relative = os.path.relpath(annotation_file, self._folder)
        home, split = relative.rpartition("/")[0], split_in(relative)

        def affinity(parent: str) -> int:
            if home and f"{parent}/".startswith(f"{home}/"):
                return 2
            if not split or not split_in(parent):
                return 0
            return 1 if split_in(parent) == split else -1

        return {parent: affinity(parent) for parent in self._parents}

    def _best(self, parts: list[str], candidates: list[str], affinity: dict[str, int]) -> str:
        def rank(name: str) -> tuple[int, ...]:
            own = path_parts(name)
            depth = shared_tail(parts, own)
            is_in_images = any(part.lower() in IMAGE_FOLDERS for part in own)
            is_exact, is_whole = own[-1] == parts[-1], depth == len(own)
            return depth, affinity[name.rpartition("/")[0]], is_exact, is_whole, is_in_images

        best, second = sorted(candidates, key=rank, reverse=True)[:2]
        if rank(best) == rank(second):
            raise UserError(
                f"The annotated image {'/'.join(parts)!r} could be {best} or {second} in "
                f"{self._folder}. Put its folder in the annotations, or move one of them away."
            )
        return best
