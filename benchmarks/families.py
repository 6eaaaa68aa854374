"""Try ShiftViT in one config of every model family of mmdet, mmseg and mmpretrain.

Each is trained for a step on generated shapes, stopped, resumed for a second step and validated.
Its checkpoint is then loaded without a config, and predicts.

python benchmarks/families.py                       runs those that have not yet passed
python benchmarks/families.py mmseg mmdet/yolox     runs these libraries and families again
python benchmarks/families.py --exact mmdet/yolox   also compares with an unbroken run
python benchmarks/families.py --table               prints every family's result
"""

import argparse
import gc
import json
import math
import multiprocessing
import signal
import subprocess
import tempfile
import time
import traceback
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from importlib import import_module
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from family_configs import LEFT_OUT, LIBRARIES, ONE_CLASS, all_families, why_left_out, write_config
from mmengine.hooks import Hook
from mmengine.registry import HOOKS

import shiftvit_mm
from shiftvit_mm.checkpoint.format import read_checkpoint
from shiftvit_mm.errors import UserError
from shiftvit_mm.tasks import TASKS

_LONGEST_TRIAL_S = 600


@HOOKS.register_module(force=True)
class PressCtrlC(Hook):
    """Interrupts the run in the step `PressCtrlC.step`, counted from 1."""

    step: int | None = None

    def before_train_iter(self, runner: Any, batch_idx: int, data_batch: Any = None) -> None:
        if batch_idx + 1 == self.step:
            PressCtrlC.step = None
            signal.raise_signal(signal.SIGINT)


@contextmanager
def without_cosmetics() -> Iterator[None]:
    """Half of a trial would go to laying out config.py and drawing charts."""
    with (
        patch("mmengine.config.config.FormatCode", lambda text, **_: (text, False)),
        patch("matplotlib.figure.Figure.savefig", lambda _, file, **__: file.touch()),
    ):
        yield


def write_data(library: str, folder: Path, *, one_class: bool = False) -> Path:
    task = next(task for task in TASKS if task.library == library)
    count = 2 if library != "mmpretrain" else 3  # One for each class.
    task.demo.write_shapes(folder, train=2 * count, val=count)
    for path in folder.glob("annotations/*.json") if one_class else ():
        coco = json.loads(path.read_text())
        coco["annotations"] = [entry | {"category_id": 1} for entry in coco["annotations"]]
        path.write_text(json.dumps(coco | {"categories": [{"id": 1, "name": "shape"}]}))
    return folder


def try_config(
    config: Path, data: Path, folder: Path, *, steps: int = 2, stop: int = 1, exact: bool = False
) -> Path:
    """Train, stop, resume, load and predict. Raises at the first fault, or returns the work dir."""
    options = {"default_hooks.interrupt": dict(type="PressCtrlC")}
    flags = dict(data=data, pretrained="none", iters=steps, batch_size=2, amp=False)
    PressCtrlC.step = stop
    with suppress(KeyboardInterrupt):
        shiftvit_mm.train(config, work_dir=folder / "run", cfg_options=options, **flags)
    last = folder / "run" / "last.pth"
    assert read_checkpoint(last).meta["step"] == stop, "The run did not stop."
    result = shiftvit_mm.train(
        config, work_dir=folder / "run", cfg_options=options, resume=True, **flags
    )
    assert result.main_metrics, "Validation gave no score."
    assert all(map(math.isfinite, result.main_metrics.values())), "The score is not finite."
    log = (folder / "run" / "train.log").read_text()
    assert "Skipped step" not in log, "A loss was not finite."
    shiftvit_mm.load(last, "cpu")(next(data.rglob("*.jpg"))).to_dict()
    if exact:
        shiftvit_mm.train(config, work_dir=folder / "unbroken", cfg_options=options, **flags)
        ours, theirs = (read_checkpoint(p).tensors for p in (last, folder / "unbroken/last.pth"))
        assert all(torch.equal(ours[key], theirs[key]) for key in ours), "Resuming is not exact."
    return folder / "run"


def trial(family: str, data: Path, exact: bool, results: Path, commit: str) -> None:
    """Try a family, and add the outcome to the file `results`."""
    row: dict[str, Any] = dict(commit=commit, error=None)
    started, log = time.process_time(), results.with_suffix("") / f"{family}.log"
    log.parent.mkdir(parents=True, exist_ok=True)
    with (
        tempfile.TemporaryDirectory() as folder,
        log.open("w") as console,
        redirect_stdout(console),
        redirect_stderr(console),
        without_cosmetics(),
    ):
        try:
            config = write_config(family, Path(folder))
            row["config"] = config.stem
            if family in ONE_CLASS:
                data = write_data("mmdet", Path(folder, "data"), one_class=True)
            try_config(config, data, Path(folder), exact=exact)
        except Exception as error:
            traceback.print_exc()
            kind = "" if isinstance(error, UserError) else f"{type(error).__name__}: "
            row["error"] = kind + " ".join(str(error).split())
    row["seconds"] = round(time.process_time() - started, 1)
    results.write_text(json.dumps(read_results(results) | {family: row}, indent=1))
    print(f"{family} ({row['seconds']} s): {row['error'] or 'passes'}"[:300], flush=True)


def read_results(path: Path) -> dict[str, dict[str, Any]]:
    return json.loads(path.read_text()) if path.exists() else {}


def sweep(families: list[str], exact: bool, results: Path) -> None:
    describe = ["git", "describe", "--always", "--dirty"]
    commit = subprocess.run(describe, capture_output=True, text=True, check=False).stdout.strip()
    with tempfile.TemporaryDirectory() as folder:
        data: dict[str, Path] = {}
        for family in families:
            library = family.partition("/")[0]
            if library not in data:
                # Only imports happen here: the scorer's threads would not survive a fork.
                data[library] = write_data(library, Path(folder, library))
                for package in ("models", "datasets", "engine", "evaluation", "visualization"):
                    import_module(f"{library}.{package}")
                gc.disable()  # A collection would copy the pages that the forks share.
            child = multiprocessing.get_context("fork").Process(
                target=trial, args=(family, data[library], exact, results, commit)
            )
            child.start()
            child.join(_LONGEST_TRIAL_S)
            child.kill()
            if child.exitcode != 0:
                row = dict(commit=commit, error=f"The process ended with {child.exitcode}.")
                results.write_text(json.dumps(read_results(results) | {family: row}, indent=1))


def print_table(results: dict[str, dict[str, Any]]) -> None:
    counted = [family for family in all_families() if not why_left_out(family)]
    errors = {family: results.get(family, {"error": "Not run."})["error"] for family in counted}
    print("| Library | Pass | Of | Families that pass |\n|---|---|---|---|")
    for library in LIBRARIES:
        own = {f.partition("/")[2]: e for f, e in errors.items() if f.startswith(f"{library}/")}
        passing = [name for name, error in own.items() if not error]
        print(f"| {library} | {len(passing)} | {len(own)} | {', '.join(passing)} |")
    passes = sum(not error for error in errors.values())
    print(f"| All | {passes} | {len(errors)} | {passes / len(errors):.1%} |")
    by_reason = defaultdict(list)
    for family, error in errors.items():
        if error:
            by_reason[error].append(family)
    print("\n| Fails | Reason |\n|---|---|")
    for reason, families in by_reason.items():
        print(f"| {', '.join(families)} | {reason} |")
    print("\n| Left out | Folders |\n|---|---|")
    for reason, folders in LEFT_OUT.items():
        listing = (f"{library}: {', '.join(names.split())}" for library, names in folders.items())
        print(f"| {reason} | {'; '.join(listing)} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("names", nargs="*", help="libraries or families, such as mmdet/yolox")
    parser.add_argument("--results", type=Path, default=Path("work_dirs/families.json"))
    parser.add_argument("--exact", action="store_true", help="compare with an unbroken run")
    parser.add_argument("--table", action="store_true", help="print the results, and run nothing")
    args = parser.parse_args()
    results = read_results(args.results)
    if args.table:
        return print_table(results)
    counted = [family for family in all_families() if not why_left_out(family)]
    families = [
        family
        for name in args.names
        for family in ([name] if "/" in name else counted)
        if "/" in name or family.startswith(f"{name}/")
    ]
    unproven = [family for family in counted if results.get(family, {"error": True})["error"]]
    sweep(families or unproven, args.exact, args.results)


if __name__ == "__main__":
    main()
