"""The public weights of `configs/metafile.yml`, by name."""

import difflib
import functools
from collections.abc import Mapping
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import yaml

from ..errors import UserError
from ..utils.paths import CONFIG_ROOT


@dataclass(frozen=True)
class ZooModel:
    """A config of the papers, and its public weights if it has any.

    Args:
        name: What stands in place of a checkpoint.
        config: The file that builds the model.
        dataset: What it is trained on.
        address: The weights' URL or name on the hub.
        sha256: Their hash, where it is known and their address does not end in it.
        licence: The one that their publisher states.
        scores: Their publisher's figures for this very file.
        scores_source: Where those were read.
    """

    name: str
    config: Path
    dataset: str
    address: str | None
    sha256: str
    licence: str | None
    scores: Mapping[str, float]
    scores_source: str | None


@functools.cache
def read_metafile() -> list[dict[str, Any]]:
    """Return the metafile's entry for each model."""
    return yaml.safe_load((CONFIG_ROOT / "metafile.yml").read_text(encoding="utf-8"))["Models"]


@functools.cache
def zoo_models() -> dict[str, ZooModel]:
    return {entry["Name"]: _zoo_model(entry) for entry in read_metafile()}


def _zoo_model(entry: Mapping[str, Any]) -> ZooModel:
    results, file = entry["Results"][0], entry.get("Weights File", {})
    scored = file if "Metrics" in file else results
    return ZooModel(
        name=entry["Name"],
        config=CONFIG_ROOT / entry["Config"].removeprefix("configs/"),
        dataset=results["Dataset"],
        address=entry.get("Weights"),
        sha256=file.get("SHA-256", ""),
        licence=file.get("Licence"),
        scores={k: v for k, v in scored["Metrics"].items() if k not in ("Parameters", "FLOPs")},
        scores_source=scored.get("Source"),
    )


def model_of_config(path: Path) -> ZooModel | None:
    """Return the model whose config is the file `path`."""
    return next((m for m in zoo_models().values() if m.config == path.resolve()), None)


def named_model(source: str | PathLike[str]) -> ZooModel | None:
    """Return the model that `source` names, as the zoo or `configs` spells it. A file wins."""
    name = str(source)
    if Path(name).suffix or Path(name).expanduser().is_file():
        return None
    model = zoo_models().get(name) or model_of_config(CONFIG_ROOT / f"{name}.py")
    if model and not model.address:
        raise UserError(
            f"Nobody has published weights for {name}. The nearest name with weights is "
            f"{nearest_with_weights(model.name)}; `shiftvit-mm configs` shows them all."
        )
    return model


def nearest_with_weights(name: str) -> str | None:
    """Return the most alike name with weights: for a zoo name, one of its own dataset."""
    public, own = [m for m in zoo_models().values() if m.address], zoo_models().get(name)
    alike = [m for m in public if own and m.dataset == own.dataset] or public
    names = [model.name for model in alike]
    return next(iter(difflib.get_close_matches(name, names, 1, cutoff=0 if own else 0.6)), None)


def best_public(model: ZooModel) -> ZooModel | None:
    """Return the best public weights of this network: a detector's from its longest schedule."""
    names = (model.name.replace("_coco", "_3x_coco"), model.name)
    found = (zoo_models().get(name) for name in names)
    return next((other for other in found if other and other.address), None)
