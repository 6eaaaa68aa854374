"""Match classes by name, and colour them."""

import colorsys
from collections.abc import Sequence

from ..errors import UserError
from .corpus import Corpus
from .text import clean_name, list_names

BINARY_CLASSES = ["background", "foreground"]
_GOLDEN_RATIO = 0.618034


def check_stated(corpus: Corpus, stated: Sequence[str]) -> None:
    """Refuse a config's class list unless it is the data's, in any order."""
    found, wanted = set(corpus.classes), set(map(clean_name, stated))
    only_stated = [name for name in stated if clean_name(name) not in found]
    only_found = [name for name in corpus.classes if name not in wanted]
    if corpus.standard:  # A part of a public dataset may be stated by the classes that it uses.
        used = {corpus.classes[label] for label in corpus.used_labels}
        only_found = [name for name in only_found if name in used]
    if not corpus.named or not (only_stated or only_found):
        return
    raise UserError(
        "The config's class list differs from the data's.\n"
        f"  only in the config: {list_names(only_stated) or 'none'}\n"
        f"  only in the data: {list_names(only_found) or 'none'}\n"
        "Correct the list or remove it: classes are read from the data."
    )


def match_labels(corpus: Corpus, classes: Sequence[str]) -> list[int]:
    """Return each of the data's classes as an index into `classes`; -1 if absent and unused."""
    wanted = [clean_name(name) for name in classes]
    if wanted == corpus.classes:  # ImageNet has two classes of one name.
        return list(range(len(wanted)))
    if _matches_by_number(corpus, wanted):
        labels = [label if label < len(wanted) else -1 for label in range(len(corpus.classes))]
    else:
        index = {name: label for label, name in enumerate(wanted)}
        labels = [index.get(name, -1) for name in corpus.classes]
    if unknown := [corpus.classes[label] for label in corpus.used_labels if labels[label] < 0]:
        raise UserError(
            f"The data has classes that the model lacks: {list_names(unknown)}. The model has "
            f"{list_names(wanted)}. Spell the names alike, or train on this data."
        )
    return labels


def _matches_by_number(corpus: Corpus, wanted: list[str]) -> bool:
    """Tell whether the data has bare labels, to which the model's classes give names."""
    if corpus.named or corpus.classes == BINARY_CLASSES:
        return not corpus.named and len(wanted) == 2
    is_numbered = corpus.classes == [str(label) for label in range(len(corpus.classes))]
    return is_numbered and not all(map(str.isdigit, wanted))


def palette_for(corpus: Corpus, classes: Sequence[str]) -> list[tuple[int, ...]]:
    """Keep the data's own colours, where it has any. mmdet draws only with tuples."""
    own = dict(zip(corpus.classes, corpus.palette or [], strict=False))
    return [tuple(own.get(name) or spaced_colour(label)) for label, name in enumerate(classes)]


def spaced_colour(label: int) -> list[int]:
    """Neighbouring labels get hues that lie far apart."""
    shade = (0.95, 0.75, 0.6)[label // 8 % 3]
    return [round(255 * c) for c in colorsys.hsv_to_rgb(label * _GOLDEN_RATIO % 1, 0.75, shade)]
