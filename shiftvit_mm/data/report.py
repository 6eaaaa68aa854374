"""What a dataset holds and what was done to it, as data and as text."""

from dataclasses import asdict
from typing import Any

from .corpus import Corpus
from .source import Source
from .spec import DataSpec
from .text import list_names, printable

_CLASSES_SHOWN = 20


def make_report(spec: DataSpec, source: Source, corpus: Corpus, notes: list[str]) -> dict[str, Any]:
    findings: dict[str, list[dict[str, Any]]] = {"repaired": [], "dropped": [], "noted": []}
    for finding in map(asdict, corpus.findings):
        findings[finding.pop("action")].append(finding)
    return {
        "task": spec.task,
        "root": source.root,
        "layout": corpus.layout + (f" ({corpus.standard})" if corpus.standard else ""),
        "locations": {split: where.to_config() for split, where in source.needed.items()},
        "classes": corpus.classes,
        "images": {name: len(split) for name, split in corpus.splits.items()},
        "counted": spec.counted,
        "counts": {
            name: [split.label_counts[label] for label in range(len(corpus.classes))]
            for name, split in corpus.splits.items()
        },
        "held_out": corpus.held_out,
        "notes": _notes(corpus) + notes,
        **findings,
    }


def _notes(corpus: Corpus) -> list[str]:
    notes = []
    if corpus.held_out:
        notes.append(
            f"There is one split: {len(corpus.held_out)} of its images are held out for "
            "validation, always the same ones."
        )
    if not corpus.has_images:
        notes.append("There are no images: these labels can only score a results file.")
    if not corpus.named:
        notes.append("No classes.txt names the classes.")
    if "train" in corpus.splits:
        unseen = corpus.splits["val"].label_counts.keys() - corpus.splits["train"].label_counts
        if names := [corpus.classes[label] for label in sorted(unseen)]:
            notes.append(f"Scored, but in no training image: {list_names(names, 4)}.")
    return notes


def summary_lines(report: dict[str, Any], examples: int = 1) -> list[str]:
    images = " and ".join(f"{count:,} {split}" for split, count in report["images"].items())
    classes = f"{len(report['classes']):,} classes"
    lines = [f"Data: {report['layout']} in {report['root']}: {images} images, {classes}"]
    lines.append(f"  Classes: {list_names(report['classes'], _CLASSES_SHOWN)}")
    lines += [f"  {note}" for note in report["notes"]]
    for action in ("repaired", "dropped", "noted"):
        for found in report[action]:
            first, *others = found["examples"][:examples]
            what = f"{action.capitalize()} in {found['split']}: {found['count']:,} x"
            lines.append(f"  {what} {found['reason']}, such as {first}")
            lines += [f"      {other}" for other in others]
    return [printable(line.replace(f"{report['root']}/", "")) for line in lines]


def count_lines(report: dict[str, Any]) -> list[str]:
    """Return a table of the classes that occur, with their counts in each split."""
    rows = [
        (printable(name), *counts)
        for name, *counts in zip(report["classes"], *report["counts"].values(), strict=True)
        if any(counts)
    ]
    absent = len(report["classes"]) - len(rows)
    rows.insert(0, (f"{report['counted'].capitalize()} by class", *report["counts"]))
    width = max(len(row[0]) for row in rows)
    lines = [name.ljust(width) + "".join(f"{cell:>9}" for cell in cells) for name, *cells in rows]
    return lines + [f"{absent} more classes do not occur."] * bool(absent)
