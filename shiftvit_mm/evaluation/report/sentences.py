"""The report's findings in plain sentences, for the page and the console."""

from typing import Any

from ...data.text import printable
from .analysis import Analysis, Score
from .intervals import GROUPS

_WEAKEST = 3
# With fewer examples than this, a class's figures say little.
_FEW = 10


def percent(share: float) -> str:
    return f"{share:.1%}"


def quoted(name: str) -> str:
    return f"'{printable(name)}'"


def counted(count: int, plural: str) -> str:
    singular = plural.removesuffix("es" if plural.endswith("sses") else "s")
    return f"{count:,} {singular if count == 1 else plural}"


def beats_trivial_guess(analysis: Analysis) -> bool:
    score = analysis["scores"][0]
    return score["value"] > (score["trivial"] or 0) + 1e-9


def warning(analysis: Analysis) -> str | None:
    """What to say of a model that has not shown that it learnt anything."""
    score, guess = analysis["scores"][0], analysis["trivial_guess"]
    trivial = score["trivial"] or 0
    figures = f"{score['name']} {percent(score['value'])} against {percent(trivial)}"
    if not beats_trivial_guess(analysis):
        return f"The model does no better than {guess}: {figures}."
    if score["interval"] and score["interval"][0] <= trivial:
        return f"The model's lead over {guess}, may be chance: {figures}."
    return None


def ranked_classes(analysis: Analysis) -> list[str]:
    """The classes that the validation images hold, from the weakest."""
    key, rows = next(iter(analysis["class_scores"])), analysis["classes"]
    present = (name for name, row in rows.items() if row["support"])
    return sorted(present, key=lambda name: (rows[name][key], -rows[name]["support"]))


def weakest_classes(analysis: Analysis) -> list[str]:
    """The lowest few, but no class that is perfect, nor the best unless all are equal."""
    key, rows = next(iter(analysis["class_scores"])), analysis["classes"]
    ranked = ranked_classes(analysis)
    if len(ranked) > 1 and rows[ranked[-1]][key] > rows[ranked[0]][key]:
        ranked.pop()
    return [name for name in ranked[:_WEAKEST] if rows[name][key] < 1 - 1e-9]


def weakest_sentence(analysis: Analysis) -> str:
    key, heading = next(iter(analysis["class_scores"].items()))
    parts = [
        _weak_class(name, analysis["classes"][name], key) for name in weakest_classes(analysis)
    ]
    if not parts:
        return f"Every class has the full {heading}."
    at_zero = sum(not row[key] for row in analysis["classes"].values() if row["support"])
    more = f", and {at_zero - len(parts)} more at 0.0%" * (at_zero > len(parts))
    return f"Weakest class{'es' * (len(parts) > 1)} by {heading}: {', '.join(parts)}{more}."


def summary(analysis: Analysis) -> list[str]:
    first, *others = analysis["scores"]
    figures = [
        f"Its {score['name']} is {_beside_trivial(score)}." for score in others if score["trivial"]
    ]
    opening = (
        f"The model's {first['name']} is {percent(first['value'])}, where "
        f"{analysis['trivial_guess']}, scores {percent(first['trivial'] or 0)}."
    )
    return [
        " ".join([opening, *figures]),
        _evidence(analysis),
        weakest_sentence(analysis),
        *analysis["remarks"],
    ]


def _beside_trivial(score: Score) -> str:
    return f"{percent(score['value'])}, against {percent(score['trivial'] or 0)}"


def _weak_class(name: str, row: dict[str, Any], key: str) -> str:
    other, count = next(iter(row["taken_for"].items()), ("", 0))
    # Name a confusion only where it explains a good part of what was not found.
    explains = count and 3 * count >= row["support"] - row["correct"]
    return f"{quoted(name)} {percent(row[key])}" + f" (taken for {quoted(other)})" * bool(explains)


def _evidence(analysis: Analysis) -> str:
    score, unit = analysis["scores"][0], analysis["unit"]
    supports = [row["support"] for row in analysis["classes"].values() if row["support"]]
    amount = counted(analysis["images"], "images")
    if unit != "images":
        amount += f" with {counted(sum(supports), f'labelled {unit}')}"
    sentence = f"That is measured on {amount} of {counted(len(supports), 'classes')}"
    if score["interval"]:
        low, high = map(percent, score["interval"])
        sentence += f": on more like them, expect {low} to {high} (95% interval)."
    else:
        sentence += f": too few for an interval, which needs {GROUPS} labelled images."
    if few := sum(support < _FEW for support in supports):
        sentence += f" The figures are rough for {counted(few, 'classes')} of under {_FEW} {unit}."
    return sentence
