"""A ViT classifier's throughput beside timm's whole model, and what token merging costs it."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from copy import deepcopy
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from mmengine import Config
from mmengine.runner import Runner
from torch import Tensor, nn

from ..checkpoint.format import read_checkpoint
from ..checkpoint.loading import load_weights
from ..data import PreparedData, prepare_data
from ..engine.resolve.workers import fit_workers
from ..errors import UserError
from ..models import VisionTransformer
from ..models.build import build_model, library_scope
from ..ops.dispatch import select_device
from ..pruning.configs import slim_config
from ..tasks import task_of
from ..utils.config import type_of
from ..utils.config_files import ConfigSource, load_config, trained_weights
from .candidates import DTYPES
from .machine import describe_machine
from .report import Report
from .timing import Timing, clock

_PEER = "timm, whole"
_WHOLE = "ours, whole"
_COLUMNS = {
    "images_per_second": ("images/s", "{:.1f}"),
    "spread": ("spread", "{:.0%}"),
    "speedup": ("x timm", "{:.2f}"),
    "top1": ("top-1", "{:.2f}"),
}
Batch = tuple[Tensor, Tensor | None]


@torch.no_grad()
def benchmark_removal(
    config: ConfigSource,
    checkpoint: str | Path | None = None,
    *,
    data: str | Path | None = None,
    merge: Sequence[int] | None = None,
    dtypes: Sequence[str] = tuple(DTYPES),
    batch_size: int | None = None,
    rounds: int = 5,
    cfg_options: Mapping[str, Any] | None = None,
) -> Report:
    """Time the config's slim model beside whole ones, timm's and ours, taking turns by batch.

    Args:
        config: A ViT classifier's config file, bundled name or `Config`.
        checkpoint: Its weights. None is `load_from` with `data`, and random weights without.
        data: A dataset's folder, whose validation split is timed and scored. None times noise.
        merge: Values of token merging's `r`, a row each. None is 0 and the config's own.
        dtypes: "fp32" or "bf16", to which the weights are cast.
        batch_size: Images per batch. None is 256 on a GPU, which fewer leave idle, and else 16.
        rounds: The number of timed batches of noise, without `data`.
        cfg_options: Config overrides, as in `--cfg-options`.

    Example:
        >>> print(benchmark_removal("attention_removal/deit_b_imagenet", merge=[0, 8]).table())
    """
    cfg = slim_config(load_config(config, cfg_options))
    types = type_of(cfg.model), type_of(cfg.model.backbone)
    if types != ("ImageClassifier", "VisionTransformer"):
        raise UserError("This compares ViT classifiers. Time other models with `benchmark`.")
    if batch_size is None:
        batch_size = 256 if select_device().type == "cuda" else 16
    if min(batch_size, rounds) < 1 or not set(dtypes) <= set(DTYPES):
        raise UserError(f"Give --batch-size and --rounds from 1, and --dtypes of {list(DTYPES)}.")
    source = trained_weights(cfg, checkpoint, cfg_options) if data else checkpoint
    if data and not source:
        raise UserError("Top-1 on --data needs trained weights. Give a checkpoint.")
    weights, device, rows = read_checkpoint(source) if source else None, select_device(), []
    with library_scope(cfg):
        if data:
            prepared = prepare_data(
                cfg, task_of(cfg).data, data, training=False, checkpoint=weights
            )
        model: Any = build_model(cfg).eval().to(device)
        if weights:
            load_weights(model, weights)
        for name in dtypes:
            models = _build_models(cfg, model, merge, DTYPES[name])
            side = model.backbone.grid_side * model.backbone.patch_size
            noise = torch.randn(batch_size, model.backbone.in_channels, side, side, device=device)
            batches = (
                _val_batches(cfg, prepared, model, batch_size) if data else [(noise, None)] * rounds
            )
            rows += _time_models(f"{name}, batch {batch_size}", models, batches, DTYPES[name])
    return Report(describe_machine(device), rows, _COLUMNS)


def _build_models(
    cfg: Config, model: Any, merge: Sequence[int] | None, dtype: torch.dtype
) -> dict[str, nn.Module]:
    """Weights are cast outright, which is faster than autocast for timm too."""
    settings = {key: value for key, value in cfg.model.backbone.items() if key != "type"}
    merging = settings.pop("token_merging", None) or {"r": 0}
    tensors = {name: tensor.to(dtype) for name, tensor in model.backbone.state_dict().items()}
    head = deepcopy(model.head).to(dtype)
    models = {}
    if find_spec("timm"):
        models[_PEER] = _timm_like(model).to(select_device(), dtype).eval()
    if settings.get("removed_attention"):  # It tells the removal's gain from that of our code.
        whole = VisionTransformer(**{k: v for k, v in settings.items() if k != "removed_attention"})
        models[_WHOLE] = nn.Sequential(whole.to(select_device(), dtype), head).eval()
    for r in merge or sorted({0, merging["r"]}):
        with torch.device("meta"):
            backbone = VisionTransformer(**settings, token_merging={**merging, "r": r})
        backbone.load_state_dict(dict(tensors), assign=True)
        name = f"ours, {len(settings.get('removed_attention', ()))} removed, r={r}"
        models[name] = nn.Sequential(backbone, head).eval()
    return models


def _timm_like(model: Any) -> nn.Module:
    from timm.models import VisionTransformer as Peer

    ours = model.backbone
    block = next(block for block in ours.blocks if not block.is_removed)
    return Peer(
        img_size=ours.grid_side * ours.patch_size,
        patch_size=ours.patch_size,
        in_chans=ours.in_channels,
        num_classes=model.head.num_classes,
        embed_dim=ours.out_channels[0],
        depth=len(ours.blocks),
        num_heads=block.attn.heads,
        mlp_ratio=block.mlp.fc1.out_features / block.mlp.fc1.in_features,
        weight_init="skip",
    )


def _val_batches(cfg: Config, data: PreparedData, model: Any, batch_size: int) -> Iterator[Batch]:
    fit_workers(cfg, "test_dataloader", select_device())
    settings = data.bind(cfg.test_dataloader) | {"batch_size": batch_size}
    for loaded in Runner.build_dataloader(settings):
        batch = model.data_preprocessor(loaded)
        yield batch["inputs"], torch.cat([sample.gt_label for sample in batch["data_samples"]])


def _time_models(
    case: str, models: Mapping[str, nn.Module], batches: Iterable[Batch], dtype: torch.dtype
) -> list[dict[str, Any]]:
    timings = {name: Timing([]) for name in models}
    correct: Counter[str] = Counter()
    seen = 0
    for images, labels in batches:
        for name, model in models.items():
            inputs = images.to(dtype)
            if not seen:  # Warm up.
                model(inputs)
            start = clock()
            logits = model(inputs)
            timings[name].seconds.append((clock() - start) / len(images))
            if labels is not None and name not in (_PEER, _WHOLE):  # These have random weights.
                correct[name] += int((logits.argmax(1) == labels).sum())
        seen += len(images)
    return [
        dict(
            timing.row(case, name),
            images_per_second=1 / timing.median,
            speedup=timings[_PEER].median / timing.median if _PEER in timings else None,
            top1=100 * correct[name] / seen if name in correct else None,
        )
        for name, timing in timings.items()
    ]
