"""Choose the attention layers to remove from a trained model."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mmengine import Config

from ..checkpoint.format import read_checkpoint
from ..checkpoint.loading import load_weights
from ..data import prepare_data
from ..errors import UserError
from ..models.build import build_model, library_scope
from ..ops.dispatch import autocast, inference_dtype, select_device
from ..pruning.configs import diluting_config, slim_config
from ..pruning.images import TrainingImages
from ..pruning.plots import plot_scores
from ..pruning.selection import candidates, select_at_random, select_by_entropy
from ..tasks import task_of
from ..utils.config_files import ConfigSource, config_name, load_config, trained_weights
from ..utils.console import say
from ..utils.files import write_json, write_text
from ..utils.outputs import output_folder

METHODS = ("entropy", "random")
_OUTPUTS = ("selection.json", "dilution.py", "scores.png")


@dataclass(frozen=True)
class SelectedLayers:
    """The outcome of `select_layers`.

    Args:
        work_dir: The folder of its files.
        removed: The layers, in the order picked.
        config: The config that dilutes them, ready to train.
    """

    work_dir: Path
    removed: list[int]
    config: Path


def select_layers(
    config: ConfigSource,
    checkpoint: str | Path | None = None,
    *,
    count: int,
    data: str | Path | None = None,
    images: int = 1000,
    method: str = "entropy",
    seed: int = 0,
    amp: bool = False,
    work_dir: str | Path | None = None,
    overwrite: bool = False,
    cfg_options: Mapping[str, Any] | None = None,
) -> SelectedLayers:
    """Choose attention layers to remove, and write a config that dilutes them.

    Args:
        config: That of a ViT or Swin model: a file, a bundled name or a `Config`.
        checkpoint: Its trained weights. None takes the config's `load_from`.
        count: How many layers to choose.
        data: Your dataset's folder. None takes the data that the config names.
        images: The most training images on which entropies are measured.
        method: "entropy" for the paper's greedy choice, or "random" for its baseline.
        seed: Chooses the images, or the random layers.
        amp: Whether to compute in 16 bits.
        work_dir: The folder for the results. None makes a new one in `work_dirs/`.
        overwrite: Whether to replace our earlier results in `work_dir`.
        cfg_options: Overrides by dotted key.

    Example:
        chosen = select_layers("attention_removal/deit_t_imagenet", count=3, data="imagenet")
        shiftvit_mm.train(chosen.config)
    """
    given = load_config(config, cfg_options)
    task = task_of(given)
    source = trained_weights(given, checkpoint, cfg_options)
    if method not in METHODS:
        raise UserError(f"The method is {method!r}. Give {' or '.join(METHODS)}.")
    if not source:
        raise UserError("Layers are chosen on a trained model. Give its checkpoint.")
    if method == "random" and amp:
        raise UserError("--amp has no effect with --method random: no model runs.")
    with output_folder(work_dir, _OUTPUTS, overwrite, f"{config_name(given)}_selection") as folder:
        cfg, weights = slim_config(given), read_checkpoint(source)

        with library_scope(cfg):
            prepared = prepare_data(cfg, task.data, data, training=True, checkpoint=weights)
            say(prepared.summary)
            # No label is read, so weights that name no classes keep their own head on any data.
            scored = slim_config(cfg if weights.classes else given)
            scored.model.backbone.pop("token_merging", None)
            model = build_model(scored)
            candidates(model, count)
            load_weights(model, weights)
            if method == "random":
                selection, used = select_at_random(model, count, seed), 0
            else:
                sample, measure = TrainingImages(cfg, prepared, images, seed), task.entropy_features
                used = sample.count
                say(f"Scoring {count} round(s) on {used} training images.")
                model.to(select_device()).eval()
                with autocast(select_device(), inference_dtype(select_device(), amp)):
                    selection = select_by_entropy(
                        model, lambda: sample.batches(model), count, measure
                    )

        report = folder / "selection.json"
        training_config = report.with_name("dilution.py")
        _write_config(diluting_config(cfg, selection.removed), source, training_config)
        if selection.scores:
            plot_scores(selection, report.with_name("scores.png"))
        settings = dict(method=method, checkpoint=str(source), images=used, seed=seed)
        write_json(report, dict(removed=selection.removed, **settings, scores=selection.scores))
        return SelectedLayers(report.parent, selection.removed, training_config)


def _write_config(cfg: Config, source: str | Path, path: Path) -> None:
    cfg.load_from = str(Path(source).absolute() if Path(source).is_file() else source)
    cfg.model.backbone.init_cfg, cfg.resume = None, False
    cfg.pop("work_dir", None)
    write_text(path, cfg.pretty_text)
