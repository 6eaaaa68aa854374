"""Run each page's Python examples that start with `import shiftvit_mm`, in order."""

import re
import shutil
from pathlib import Path

import pytest
from inference.untrained import photo
from mmengine import DefaultScope
from PIL import Image

from shiftvit_mm.apis import train
from shiftvit_mm.checkpoint.download import OfflineError

ROOT = Path(__file__).parents[1]
EXAMPLES = {
    page.name: blocks
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if (blocks := re.findall(r"(?s)```python\n(import shiftvit_mm.*?)```", page.read_text("utf-8")))
}


@pytest.mark.parametrize("page", EXAMPLES)
def test_examples_run(page, trained, shapes, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(trained("detection") / "last.pth", "best.pth")
    shutil.copytree(shapes("detection"), "my_data")
    Path("photos").mkdir()
    for name in ("photo.jpg", "photos/a.jpg", "photos/b.jpg"):
        Image.fromarray(photo()).save(name)
    whole = train.train

    def briefly(*args, **options):
        return whole(*args, **options | dict(epochs=None, iters=2))

    monkeypatch.setattr(train, "train", briefly)
    names = {}
    with DefaultScope.overwrite_default_scope("mmengine"):
        for block in EXAMPLES[page]:
            try:
                exec(compile(block, page, "exec"), names)
            except OfflineError as error:
                pytest.skip(str(error))


def test_the_examples_are_found():
    assert "predict.md" in EXAMPLES
