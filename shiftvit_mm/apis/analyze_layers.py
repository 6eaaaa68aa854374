"""Plot each layer's entropy and each block's spectrum, before and after a removal."""

from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from mmengine import Config

from ..checkpoint.format import Checkpoint, read_checkpoint
from ..data import prepare_data
from ..data.choices import Choices
from ..errors import UserError
from ..models.build import build_model, library_scope
from ..ops.dispatch import select_device
from ..pruning.analysis import FREQUENCIES, BlockProfile, profile_blocks
from ..pruning.configs import slim_config, undiluted_config
from ..pruning.images import TrainingImages
from ..pruning.plots import plot_entropies, plot_spectra
from ..pruning.selection import require_attention
from ..tasks import task_of
from ..utils.config_files import ConfigSource, config_name, load_config
from ..utils.console import say
from ..utils.files import write_json
from ..utils.outputs import output_folder

_OUTPUTS = ("analysis.json", "entropy.png", "spectrum.png")


def analyze_layers(
    config: ConfigSource,
    checkpoint: str | Path | None = None,
    *,
    before: str | Path | None = None,
    data: str | Path | None = None,
    images: int = 256,
    work_dir: str | Path | None = None,
    overwrite: bool = False,
    cfg_options: Mapping[str, Any] | None = None,
) -> Path:
    """Plot each layer's entropy and each block's spectrum, and return the plots' folder.

    Args:
        config: That of a ViT or Swin model: a file, a bundled name or a `Config`.
        checkpoint: The weights after the removal.
        before: The weights before it. None takes the config's `load_from`.
        data: Your dataset's folder. None takes the data that the config names.
        images: The most training images to measure on.
        work_dir: The folder for the results. None makes a new one in `work_dirs/`.
        overwrite: Whether to replace our earlier results in `work_dir`.
        cfg_options: Overrides by dotted key.
    """
    cfg = load_config(config, cfg_options)
    before = before or cfg.get("load_from")
    if not (before or checkpoint):
        raise UserError("There is nothing to analyze. Give a checkpoint.")
    with output_folder(work_dir, _OUTPUTS, overwrite, f"{config_name(cfg)}_analysis") as folder:
        with library_scope(cfg):
            # Images are read as the model was trained to see them. Its classes do not matter.
            choices = Choices.from_meta(read_checkpoint(checkpoint or str(before)).meta).to_dict()
            trained = Checkpoint({}, {"dataset_meta": {"choices": choices}})
            prepared = prepare_data(cfg, task_of(cfg).data, data, training=True, checkpoint=trained)
            say(prepared.summary)
            sample = TrainingImages(cfg, prepared, images, seed=0)
            cfg.model.backbone.pop("token_merging", None)
            models = {
                "before": (undiluted_config(cfg), before),
                "after": (slim_config(cfg), checkpoint),
            }
            profiles = {
                name: _profile(model_cfg, source, sample)
                for name, (model_cfg, source) in models.items()
                if source
            }
        blocks = {name: [asdict(block) for block in profile] for name, profile in profiles.items()}
        report = folder / "analysis.json"
        write_json(report, dict(images=sample.count, frequencies=FREQUENCIES, **blocks))
        plot_entropies(profiles, report.with_name("entropy.png"))
        plot_spectra(profiles, report.with_name("spectrum.png"))
        return report.parent


def _profile(cfg: Config, source: str | Path, sample: TrainingImages) -> list[BlockProfile]:
    model: Any = build_model(cfg).to(select_device()).eval()
    require_attention(model)
    # The backbone takes its own tensors from a whole model's, or refuses them.
    model.backbone.load_state_dict(read_checkpoint(source).tensors, strict=False)
    return profile_blocks(model.backbone, sample.batches(model))
