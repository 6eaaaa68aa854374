import numpy as np
import pytest
from data_builders import save_image

import shiftvit_mm
from shiftvit_mm.checkpoint.format import read_checkpoint
from shiftvit_mm.data.formats import FORMATS
from shiftvit_mm.errors import UserError
from shiftvit_mm.utils.config_files import load_config

TOY_FORMAT = """
from shiftvit_mm.data.checks import check_images
from shiftvit_mm.data.corpus import Corpus, Part, Sample
from shiftvit_mm.data.findings import Findings
from shiftvit_mm.data.formats import Format, register_format
from shiftvit_mm.data.source import UNSPLIT, Location
from pathlib import Path


def find(root):
    return {UNSPLIT: Location(str(root))} if any(root.glob("*.toy.jpg")) else {}


def read(source):
    paths = sorted(Path(source.root).glob("*.toy.jpg"))
    classes = sorted({path.name.split("-")[0] for path in paths})
    findings = Findings("train")
    samples = [
        Sample(str(path), *header.upright_size, True, (classes.index(path.name.split("-")[0]),))
        for path, header in zip(paths, check_images(list(map(str, paths)), findings))
    ]
    corpus = Corpus(layout="classes in file names", classes=classes)
    corpus.fill(source, {"train": Part(samples, findings)}, stratify=True)
    return corpus


register_format(
    Format(name="toy", task="classification", layout="CLASS-1.toy.jpg", find=find, read=read)
)
"""


def test_a_format_from_one_file_trains_and_its_saved_config_finds_it(tmp_path, monkeypatch):
    (tmp_path / "toy_format.py").write_text(TOY_FORMAT)
    (tmp_path / "mine.py").write_text(
        "_base_ = 'shiftvit_mm::quick/classifier.py'\n"
        "custom_imports = dict(imports=[*_base_.custom_imports.imports, 'toy_format'])\n"
    )
    for number in range(10):
        pixels = np.random.default_rng(number).integers(256, size=(8, 8, 3), dtype=np.uint8)
        save_image(tmp_path / f"data/{['ant', 'bee'][number % 2]}-{number}.toy.jpg", pixels)
    monkeypatch.syspath_prepend(tmp_path)
    try:
        run = shiftvit_mm.train(
            tmp_path / "mine.py", data=tmp_path / "data", work_dir=tmp_path / "run", iters=1
        )
        saved, weights = load_config(run.work_dir / "config.py"), run.work_dir / "last.pth"
        assert read_checkpoint(weights).classes == ["ant", "bee"]
        assert shiftvit_mm.test(saved, weights, work_dir=tmp_path / "test").metrics == run.metrics
    finally:
        FORMATS.pop("toy", None)
    with pytest.raises(UserError, match="no data format 'toy'"):
        shiftvit_mm.test(saved, weights, work_dir=tmp_path / "again")
