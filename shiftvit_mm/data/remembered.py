"""Keep the whole result of reading a large dataset, while all that it rests on stays the same."""

from collections.abc import Callable
from typing import Any, TypeVar

from ..utils.gc import gc_paused
from . import file_cache
from .formats import BUILT_IN_FORMATS, FORMATS
from .parallel import read_all
from .probes import QUESTIONS, Recording, answer_digest, attempt, recording, stamp

T = TypeVar("T")


def remembered(read: Callable[[], T], *arguments: Any) -> T:
    """Return `read()`, or what it returned to an earlier start.

    Args:
        read: Looks at the disk as `probes` describes, and returns what `plain_pickle` can store.
        *arguments: All else that the result depends on.
    """
    file = file_cache.cache_file(*arguments)
    is_recorded = FORMATS == BUILT_IN_FORMATS  # A user's format may look anywhere.
    with gc_paused():
        if is_recorded and (kept := file_cache.load(file)) and _still_holds(*kept[:2]):
            return kept[2]
        kept = None
        with recording() as record:
            result = read()
        if is_recorded and _is_worth_keeping(record):
            digests = {key: answer_digest(answer) for key, answer in record.answers.items()}
            file_cache.save(file, (digests, record.stamps, result))
        return result


def _is_worth_keeping(record: Recording) -> bool:
    listings = (answer for answer in record.answers.values() if isinstance(answer, list))
    files = max([len(record.stamps), *map(len, listings)])
    return files >= file_cache.FEWEST_FILES and None not in record.stamps.values()


def _still_holds(digests: dict[tuple[str, str], bytes], stamps: dict[str, Any]) -> bool:
    return all(
        name in QUESTIONS and answer_digest(attempt(QUESTIONS[name], path)) == digest
        for (name, path), digest in digests.items()
    ) and read_all(stamp, list(stamps)) == list(stamps.values())
