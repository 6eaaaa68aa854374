"""Write a run's report. A fault in it costs one line on the console, and never the run."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from ..data.text import printable, read_json
from ..evaluation.main_metrics import main_scores
from ..evaluation.report.analyzer import Analyzer, NoReportError, describe_failure
from ..evaluation.report.files import FILE_NAMES, Report, write_report
from ..utils.console import say
from ..utils.files import write_json
from .resolve.run import Run, TestRun
from .work_dir.folders import BEST_ANALYSIS


@contextmanager
def replacing_best(work_dir: Path, analyzer: Analyzer, meta: Mapping[str, Any]) -> Iterator[None]:
    """Keep the analysis of the weights that the block writes to `best.pth`, and of no others.

    It lies beside them and not in them: weights get passed on, and it names the user's files.
    """
    path = work_dir / BEST_ANALYSIS
    path.unlink(missing_ok=True)
    yield
    try:
        analysis = analyzer.analyze()
        write_json(path, {"step": meta["step"], "metrics": meta["metrics"], "analysis": analysis})
    except Exception as error:
        with suppress(OSError):
            write_json(path, {"failure": describe_failure(error)})


def report_training(run: Run) -> Report | None:
    """Report on `best.pth`, from what its validation left, which may have been before a resume."""
    with _stepping_aside(run.work_dir):
        if not (run.work_dir / BEST_ANALYSIS).exists():
            raise NoReportError("the best weights' predictions were not kept. `test` writes one")
        best = read_json(run.work_dir / BEST_ANALYSIS)
        if "failure" in best:
            raise NoReportError(best["failure"])
        history = read_json(run.work_dir / "history.json")
        training, validation = history["training"], history["validation"]
        losses = dict.fromkeys(name for row in training for name in row if "loss" in name)
        return write_report(
            run.work_dir,
            best["analysis"],
            run.data,
            subject=str(run.checkpoints.best),
            metrics=best["metrics"],
            training={
                "step": best["step"],
                "last_step": validation[-1]["step"],
                "losses": _series(training, sorted(losses, key=lambda name: name != "loss")),
                "validation": _series(validation, main_scores(best["metrics"], run.spec.metrics)),
                "lr": _series(training, ["lr"]),
            },
        )
    return None


def report_test(
    run: TestRun, analyzer: Analyzer, metrics: Mapping[str, float], source: str
) -> Report | None:
    """Report on the checkpoint or results file at `source`, which was just scored."""
    # Reports get passed on, and a URL may hold a password or a signature.
    subject = re.sub(r"^(https?://)(?:[^/?#]*@)?([^?#]*).*", r"\1\2", source, flags=re.I)
    with _stepping_aside(run.work_dir):
        analysis = analyzer.analyze()
        return write_report(run.work_dir, analysis, run.data, subject=subject, metrics=metrics)
    return None


@contextmanager
def _stepping_aside(work_dir: Path) -> Iterator[None]:
    try:
        for name in FILE_NAMES:  # An earlier report must not pass for that of the new scores.
            (work_dir / name).unlink(missing_ok=True)
        yield
    except Exception as error:
        say(printable(f"No report was written: {describe_failure(error)}."))


def _series(rows: list[dict[str, float]], names: Iterable[str]) -> dict[str, list[Any]]:
    return {name: [(row["step"], row[name]) for row in rows if name in row] for name in names}
