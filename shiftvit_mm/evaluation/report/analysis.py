"""What one validation showed, as plain data that a run can keep in a file until it ends."""

from typing import Any, NotRequired, TypedDict

# Of each list of images, the page draws the first few and `report.json` names them all.
DRAWN_EXAMPLES = 12
LISTED_EXAMPLES = 200
PICTURE_SIDE = 480


class Score(TypedDict):
    """From 0 to 1, with its 95% interval and what the trivial guess scores."""

    name: str
    value: float
    interval: list[float] | None
    trivial: float | None


class Box(TypedDict):
    """`box` is x, y, width and height. A box with a `caption` stands out as an error."""

    box: list[float]
    label: int
    caption: str


class Panel(TypedDict):
    """One view of an image. `overlay` is a PNG's data URI."""

    title: str
    boxes: NotRequired[list[Box]]
    overlay: NotRequired[str]


class Drawing(TypedDict):
    """`view` is the x, y, width and height of the part to show, or None for the whole image.
    `legend` has the labels that are drawn, the most prominent first."""

    view: list[float] | None
    panels: list[Panel]
    legend: list[int]


class Example(TypedDict):
    """An image worth a look. `facts` say for `report.json` what `caption` says on the page."""

    file: str | None
    caption: str
    facts: dict[str, Any]
    drawing: Drawing | None


class Analysis(TypedDict):
    """The findings of one validation.

    Args:
        template: The task's page, in `templates/`.
        images: How many were scored.
        unit: What `support` and `confusion` count, in the plural.
        scores: The first is the one by which the model is judged.
        trivial_guess: What is done to reach each score's `trivial`, as a phrase.
        remarks: The task's own sentences for the summary.
        classes: A row for each class by name, in the order of the labels.
        class_scores: The heading of each further key in a row. The first ranks the classes.
        colours: RGB, by label.
        confusion: The true label, the predicted one and the count of each cell that is not 0.
            The label after the last class is the background.
        details: What only this task reports.
    """

    template: str
    images: int
    unit: str
    scores: list[Score]
    trivial_guess: str
    remarks: list[str]
    classes: dict[str, dict[str, Any]]
    class_scores: dict[str, str]
    colours: list[list[int]]
    confusion: list[list[int]]
    worst_images: list[Example]
    confident_mistakes: list[Example]
    details: dict[str, Any]
