"""Train a config."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mmengine import Config
from mmengine.dist import all_gather_object, get_world_size, is_main_process
from mmengine.registry import DATASETS

from ..data import prepare_data
from ..engine.distributed import process_group
from ..engine.failures import explained_failures
from ..engine.loops.runner import free_finished_runs
from ..engine.resolve.plan import make_plan
from ..engine.resolve.starting_point import choose_pretrained
from ..engine.resolve.workers import fit_workers
from ..engine.training import run_training
from ..engine.work_dir.folders import broadcast_path, claimed, holds_a_run, numbered_folder
from ..errors import UserError
from ..models.build import config_errors, library_scope
from ..utils.config_files import ConfigSource, config_name, load_config
from ..utils.console import say
from .predict import predict


@dataclass(frozen=True)
class RunResult:
    """`metrics` is also in `work_dir / "metrics.json"`."""

    work_dir: Path
    metrics: dict[str, float]


def train(
    config: ConfigSource,
    *,
    data: str | Path | None = None,
    work_dir: str | Path | None = None,
    pretrained: str | Path | None = None,
    epochs: int | None = None,
    iters: int | None = None,
    batch_size: int | None = None,
    resume: bool | str | Path = False,
    amp: bool | None = None,
    auto_scale_lr: bool = False,
    launcher: str = "none",
    seed: int | None = None,
    cfg_options: Mapping[str, Any] | None = None,
) -> RunResult:
    """Train and validate. The arguments are those of the `train` command."""
    cfg = load_config(config, cfg_options)
    if not all(cfg.get(part) for part in ("train_dataloader", "val_dataloader", "optim_wrapper")):
        raise UserError(
            "To train, a config needs train_dataloader, val_dataloader and optim_wrapper."
        )
    if amp is not None:
        cfg.mixed_precision = amp
    choose_pretrained(cfg, pretrained)
    resumed = Path(resume) if isinstance(resume, str | Path) else bool(resume or cfg.get("resume"))
    if isinstance(resumed, Path) and not resumed.is_file():
        raise UserError(f"There is no {resumed} to resume. --resume alone finds the newest one.")

    with explained_failures(), process_group(cfg, launcher), library_scope(cfg):
        prepared = prepare_data(cfg, data, training=True)
        say(prepared.summary)
        _choose_seed(cfg, seed)
        for loader in ("train_dataloader", "val_dataloader"):
            fit_workers(cfg, loader, cfg_options)
        with config_errors("training data"):
            dataset = DATASETS.build(cfg.train_dataloader.dataset)
        if len(sizes := set(all_gather_object(len(dataset)))) > 1:
            raise UserError(
                f"The processes found different numbers of training images: {sorted(sizes)}. "
                "Check that every machine can read all of the data, and start again."
            )
        plan = make_plan(
            cfg,
            len(dataset),
            get_world_size(),
            epochs=epochs,
            iters=iters,
            batch_size=batch_size,
            auto_scale_lr=auto_scale_lr,
        )
        plan.write_into(cfg)

        folder = _choose_work_dir(work_dir or cfg.pop("work_dir", None), cfg, resumed)
        with claimed(folder, resume=bool(resumed)):
            metrics = run_training(cfg, dataset, prepared.report, plan, folder, resumed)
            free_finished_runs()
            if is_main_process():
                _draw_samples(cfg, folder, prepared.sample_images)
    return RunResult(folder, metrics)


def _draw_samples(cfg: Config, folder: Path, images: Sequence[Path]) -> None:
    out = folder / "samples"
    try:
        predict(folder / "last.pth", images, out, config=cfg, overwrite=True, progress=False)
    except UserError as error:  # The run is complete, even if `predict` cannot serve its model.
        say(f"No sample predictions were drawn: {error}")


def _choose_seed(cfg: Config, seed: int | None) -> None:
    randomness = dict(cfg.get("randomness") or {})
    # An unstated seed is 0 and not a random one, which a resumed run could not repeat.
    chosen = (randomness.get("seed") or 0) if seed is None else seed
    if not 0 <= chosen < 2**32:
        raise UserError(f"The seed must lie between 0 and {2**32 - 1}, not {chosen}.")
    cfg.randomness = randomness | {"seed": chosen}


def _choose_work_dir(given: str | Path | None, cfg: Config, resume: bool | Path) -> Path:
    if given:
        return Path(given)
    # A run's own last.pth or config.py names its folder.
    named = Path(cfg.filename or "") if resume is True else resume
    if named and named.name in ("last.pth", "config.py") and holds_a_run(named.parent):
        return named.parent
    folder = numbered_folder(config_name(cfg), latest=resume is True) if is_main_process() else None
    return broadcast_path(folder or Path())
