"""Train a config."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mmengine.dist import is_main_process

from ..engine.failures import explain_failures
from ..engine.loops.runner import free_finished_runs
from ..engine.reporting import report_training
from ..engine.resolve.run import Run
from ..engine.resolve.training import TrainFlags, resolve_training
from ..engine.training import run_training
from ..errors import UserError
from ..evaluation.main_metrics import main_scores
from ..evaluation.report.files import Report
from ..tasks import task_of
from ..utils.config_files import ConfigSource, load_config
from ..utils.console import say
from ..utils.user_settings import user_settings
from .predict import predict


@dataclass(frozen=True)
class RunResult:
    """The outcome of `train` or `test`.

    Args:
        work_dir: The folder of its files.
        metrics: Every score, as in that folder's `metrics.json`.
        main_metrics: The few of them that the papers report, and a classifier's balanced accuracy.
        report: The report's `page`, and its sentences on the `weakest` classes and any `warning`.
            None if there is no report, and in every process but the first.
    """

    work_dir: Path
    metrics: dict[str, float]
    main_metrics: dict[str, float]
    report: Report | None = None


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
    bands: Sequence[int] | None = None,
    flip: bool | None = None,
    image_size: int | None = None,
    tile: bool | None = None,
    device: str | None = None,
    amp: bool | None = None,
    auto_scale_lr: bool = False,
    launcher: str = "none",
    seed: int | None = None,
    patience: int | None = None,
    tracker: str | None = None,
    cfg_options: Mapping[str, Any] | None = None,
) -> RunResult:
    """Train and validate, and return the final scores.

    Args:
        config: A config file, the name of a bundled one, or a `Config`, which stays unchanged.
        data: Your dataset's folder. None takes the data that the config names.
        work_dir: The run's folder. None makes a new one in `work_dirs/`.
        pretrained: Initial weights of the backbone or the whole model: what `load` takes, or
            "none" for random ones. None keeps the config's, or on your own data takes a whole
            trained model where one is public.
        epochs: Passes over the data. The schedule stretches to them.
        iters: Optimizer steps, in place of `epochs`.
        batch_size: Images in a step, over all processes. The learning rate follows it.
        resume: True continues from the work dir's latest valid checkpoint, and a path from that.
        bands: The three bands of a multi-band image to use, from 1.
        flip: Whether to mirror training images. None follows the config and the class names.
        image_size: The long side that images are resized to, or a classifier's square. None
            keeps the config's.
        tile: Whether to train on crops and validate in tiles. None does if resizing would leave
            the objects a few pixels wide.
        device: Such as "cpu" or "cuda:1". None takes the GPU if there is one.
        amp: Whether to use mixed precision. None does on a GPU.
        auto_scale_lr: Scale the learning rate to the batch at hand, and do not accumulate.
        launcher: What started the processes: "none", "pytorch", "slurm" or "mpi".
        seed: Seeds the weights, the order of the data and its augmentation. The default is 0.
        patience: Stop after this many validations in a row without a gain.
        tracker: "tensorboard", "wandb" or "mlflow", which then gets the losses and scores too.
        cfg_options: Overrides by dotted key, such as `{"model.backbone.with_cp": True}`.

    Example:
        result = shiftvit_mm.train("mask_rcnn_swin_t_coco", data="my_data", epochs=12)
        model = shiftvit_mm.load(result.work_dir / "best.pth")
    """
    cfg = load_config(config, cfg_options)
    task = task_of(cfg)
    flags = TrainFlags(
        data=data,
        work_dir=work_dir,
        pretrained=pretrained,
        epochs=epochs,
        iters=iters,
        batch_size=batch_size,
        resume=resume,
        bands=bands,
        flip=flip,
        image_size=image_size,
        tile=tile,
        device=device,
        amp=amp,
        auto_scale_lr=auto_scale_lr,
        launcher=launcher,
        seed=seed,
        patience=patience,
        tracker=tracker,
        settings=user_settings(config, cfg, cfg_options),
    )
    with explain_failures(), resolve_training(cfg, flags, task.data, task.training) as run:
        metrics = run_training(run)
        free_finished_runs()
        report = None
        if is_main_process():
            report = report_training(run)
            _draw_samples(run)
    return RunResult(run.work_dir, metrics, main_scores(metrics, task.training.metrics), report)


def _draw_samples(run: Run) -> None:
    images, out = run.data.sample_images, run.work_dir / "samples"
    try:
        predict(
            run.checkpoints.last,
            images,
            out,
            config=run.cfg,
            device=run.device,
            amp=bool(run.val_dtype),
            overwrite=True,
            progress=False,
        )
    except UserError as error:  # The run is complete, even if `predict` cannot serve its model.
        say(f"No sample predictions were drawn: {error}")
