"""Fill the task's template."""

from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from ...data.text import clean_name, printable
from . import charts, sentences
from .analysis import Analysis, Example
from .confusion import Confusion
from .pictures import ImageReader, make_picture

_LUMA = (0.299, 0.587, 0.114)


def render_page(analysis: Analysis, report: Mapping[str, Any], read: ImageReader) -> str:
    """`report` is the content of `report.json`."""
    rows, ranked = analysis["classes"], sentences.ranked_classes(analysis)
    names = list(rows)
    confusion = Confusion.from_cells(analysis["confusion"], len(names))

    def drawn(examples: list[Example]) -> list[tuple[Example, Any]]:
        return [
            (example, make_picture(example["file"], example["drawing"], names, read))
            for example in examples
            if example["drawing"]
        ]

    template = _environment().get_template(analysis["template"])
    return template.render(
        analysis=analysis,
        report=report,
        names=names,
        colours=["#{:02x}{:02x}{:02x}".format(*colour) for colour in analysis["colours"]],
        inks=[_ink_on(colour) for colour in analysis["colours"]],
        labels={name: label for label, name in enumerate(names)},
        ranked=ranked,
        listed=ranked + [n for n, row in rows.items() if row["predicted"] and not row["support"]],
        excerpt=confusion.excerpt(),
        pairs=[cell for cell in confusion.mistakes() if len(names) not in cell[:2]],
        worst_images=drawn(analysis["worst_images"]),
        confident_mistakes=drawn(analysis["confident_mistakes"]),
    )


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_plain_text,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        percent=sentences.percent,
        counted=sentences.counted,
        number="{:,}".format,
        file_name=lambda path: clean_name("/".join(Path(path).parts[-2:])),
    )
    environment.globals.update(charts=charts, zip=zip)
    return environment


def _plain_text(value: Any) -> Any:
    """Spell out control characters, which could reorder the text around a name."""
    is_users = isinstance(value, str) and not isinstance(value, Markup)
    return printable(value) if is_users and not value.isprintable() else value


def _ink_on(colour: list[int]) -> str:
    return "#000" if sum(c * luma for c, luma in zip(colour, _LUMA, strict=True)) > 140 else "#fff"
