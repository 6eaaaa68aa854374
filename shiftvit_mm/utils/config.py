"""Find and change the parts of a config that depend on the data."""

from collections.abc import Container, Iterator, Mapping
from pathlib import Path
from typing import Any

from mmengine import Config

from ..errors import UserError

_SWITCHED_PIPELINES = ("switch_pipeline", "train_pipeline")
# These parts, by key or type, tell apart something else: objects from background, stuff or edges.
_OTHER_CLASSES = ("backbone", "rpn_head", "semantic_head", "STDCHead")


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


def switched_pipelines(cfg: Config) -> list[tuple[dict[str, Any], str]]:
    """Return what holds each pipeline that a hook switches to later in training, with its key."""
    hooks = entries_in(cfg.get("custom_hooks"))
    return [(hook, key) for hook in hooks for key in _SWITCHED_PIPELINES if hook.get(key)]


def set_num_classes(cfg: Config, count: int) -> list[str]:
    """Fit a model's heads and their losses to `count` classes. Returns notes for the console."""
    notes = [note for name, part in cfg.model.items() for note in _fit_classes(name, part, count)]
    if "num_classes" in (cfg.get("data_preprocessor") or {}):
        cfg.data_preprocessor["num_classes"] = count
    evaluators = [cfg.get("val_evaluator"), cfg.get("test_evaluator")]
    for entry in entries_in([cfg.model.get("head"), evaluators]):
        if entry.get("topk"):  # A classifier's top-5 accuracy needs more than five classes.
            entry["topk"] = tuple(rank for rank in as_list(entry["topk"]) if rank < count) or (1,)
    return list(dict.fromkeys(notes))


def _fit_classes(name: str, node: Any, count: int, old: int | None = None) -> Iterator[str]:
    """`old` is the count that the nearest head around `node` had."""
    for entry in filter(lambda item: isinstance(item, dict), as_list(node)):
        if name in _OTHER_CLASSES or type_of(entry) in _OTHER_CLASSES:
            continue
        if "num_things_classes" in entry:
            old = entry["num_things_classes"] + entry.get("num_stuff_classes", 0)
            if old != count:
                entry.update(num_things_classes=count, num_stuff_classes=0)
        elif "num_classes" in entry:
            old, entry["num_classes"] = entry["num_classes"], count
        if old is not None and isinstance(entry.get("class_weight"), list | tuple):
            yield from _fit_class_weights(name, entry, count, old)
        for key, child in entry.items():
            yield from _fit_classes(key, child, count, old)


def _fit_class_weights(name: str, loss: dict[str, Any], count: int, old: int) -> Iterator[str]:
    weights = list(loss["class_weight"])
    # A softmax over objects has one more weight, for "no object".
    extra = int(name == "loss_cls" and not loss.get("use_sigmoid"))
    if len(weights) == count + extra:
        return
    if len(weights) != old + extra:
        raise UserError(
            f"{name}.class_weight has {len(weights)} weights. Give {count + extra}: one for each "
            f"class of the data{' and one for no object' * extra}."
        )
    is_uniform = len(set(weights[:old])) == 1
    loss["class_weight"] = [weights[0] if is_uniform else 1.0] * count + weights[old:]
    if not is_uniform:
        yield f"The config's class_weight is for {old} other classes, so all count alike."


def add_imports(cfg: Config, *modules: str) -> None:
    settings = dict(cfg.get("custom_imports") or {})
    imports = settings.get("imports") or []
    imports = [imports] if isinstance(imports, str) else imports
    settings["imports"] = list(dict.fromkeys(["shiftvit_mm", *imports, *modules]))
    cfg.custom_imports = settings
