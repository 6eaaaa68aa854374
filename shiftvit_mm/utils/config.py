"""Find and change the parts of a config that depend on the data."""

from collections.abc import Container, Iterator, Mapping
from pathlib import Path
from typing import Any

from mmengine import Config


def entries_in(node: Any) -> Iterator[dict[str, Any]]:
    """Yield every dict at any depth of a config's node."""
    if isinstance(node, dict):
        yield node
        node = list(node.values())
    if isinstance(node, list | tuple):
        for child in node:
            yield from entries_in(child)


def as_list(value: Any) -> list[Any]:
    """mmengine takes one entry wherever it takes a list of them."""
    return list(value) if isinstance(value, list | tuple) else [] if value is None else [value]


def flatten(node: Any, name: str = "", skip: Container[str] = ()) -> dict[str, Any]:
    """Return the values under a config's node by dotted key, less those under keys in `skip`."""
    if isinstance(node, Mapping):
        children: Any = node.items()
    elif isinstance(node, list) and any(isinstance(item, Mapping | list) for item in node):
        children = enumerate(node)
    else:
        return {name: node}
    return {
        dotted: value
        for key, child in children
        if key not in skip
        for dotted, value in flatten(child, f"{name}.{key}" if name else str(key), skip).items()
    }


def type_of(entry: Mapping[str, Any]) -> str:
    """Return an entry's type without its scope."""
    kind = entry.get("type", "")
    return getattr(kind, "__name__", str(kind)).rpartition(".")[2]


def steps_named(name: str, pipeline: Any) -> list[dict[str, Any]]:
    return [step for step in entries_in(pipeline) if type_of(step) == name]


def dataset_parent(loader: dict[str, Any]) -> dict[str, Any]:
    """Return the entry whose `dataset` reads files: the loader, or its innermost wrapper."""
    while "dataset" in loader["dataset"]:
        loader = loader["dataset"]
    return loader


def metrics_in(evaluator: Any) -> list[dict[str, Any]]:
    return [entry for entry in entries_in(evaluator) if type_of(entry) not in ("", "Evaluator")]


def path_in(dataset: Mapping[str, Any], name: str | None) -> str:
    """Resolve a stock dataset's file or folder against its `data_root`."""
    return str(Path(dataset.get("data_root") or "", name or "").absolute())


def set_class_count(cfg: Config, count: int) -> None:
    for name, part in cfg.model.items():
        # A region proposal head tells objects from background, whatever their classes.
        if name not in ("backbone", "rpn_head"):
            for entry in entries_in(part):
                if "num_classes" in entry:
                    entry["num_classes"] = count
    if "num_classes" in (cfg.get("data_preprocessor") or {}):
        cfg.data_preprocessor["num_classes"] = count


def add_imports(cfg: Config, *modules: str) -> None:
    settings = dict(cfg.get("custom_imports") or {})
    imports = settings.get("imports") or []
    imports = [imports] if isinstance(imports, str) else imports
    settings["imports"] = list(dict.fromkeys(["shiftvit_mm", *imports, *modules]))
    cfg.custom_imports = settings
