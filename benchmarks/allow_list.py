"""Derive the allow-list of checkpoint configs from the libraries' registries and shipped configs.

python benchmarks/allow_list.py          writes shiftvit_mm/inference/allow_list.json
python benchmarks/allow_list.py --share  counts the shipped configs that pass, and why others fail
"""

import argparse
import ast
import functools
import inspect
import json
import sys
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

from mmengine import Config

from shiftvit_mm.errors import UserError
from shiftvit_mm.inference.allow_list import CUT_KEYS, DERIVED_LIST, LIBRARIES, is_loader
from shiftvit_mm.inference.recipe import config_parts, stored_recipe

# Calls that read a file, reach the network, import by name or run text.
UNSAFE_CALLS = {
    *("open", "eval", "exec", "__import__", "import_module", "import_modules_from_strings"),
    *("load", "loadtxt", "fromfile", "imread", "list_from_file", "get_local_path", "FileClient"),
    *("load_checkpoint", "_load_checkpoint", "load_url", "load_state_dict_from_url", "urlopen"),
    *("from_pretrained", "create_model", "get_model", "instantiate_from_config"),
}
# These make such a call only on text as `class_weight` or as the type of `nms`: a test holds that
# the list has none for the first, and only mmcv's own functions for the second.
GUARDED_FUNCTIONS = {"get_class_weight", "batched_nms"}
# A registered class is allowed under the key that its package stands for.
KEYS_OF_PACKAGES = {"backbones": "backbone", "necks": "neck", "losses": "loss"}
# Models that take more than one image, or text, or that predict none of our three results.
OTHER_INPUTS = ("Track", "Text", "ReID", "Proposals", "LoadMultiple", "Depth", "Broadcaster")
OTHER_PACKAGES = {"selfsup", "multimodal", "retrievers", "mot", "vis", "reid"}


@functools.cache
def config_files(library: str) -> list[Path]:
    root = Path(import_module(library).__path__[0], ".mim/configs")
    return sorted(path for path in root.rglob("*.py") if "_base_" not in path.parts)


def single_image_config(library: str, path: Path) -> dict[str, Any] | None:
    """The config at `path`, if it reads and is that of a model which predicts on one image."""
    try:
        with warnings.catch_warnings(action="ignore"):
            cfg = Config.fromfile(path, import_custom_modules=False).to_dict()
        parts = config_parts(cfg)
    except (KeyError, OSError, RuntimeError, UserError):
        return None
    model, steps = parts["model"], " ".join(str(step["type"]) for step in parts["pipeline"])
    packages = {p for kind in classes_named(library, model["type"]) for p in package_path(kind)}
    takes_one_image = not ("language_model" in model or any(w in steps for w in OTHER_INPUTS))
    is_ours = cfg.get("default_scope") == library and packages and not packages & OTHER_PACKAGES
    return cfg if takes_one_image and is_ours and "backbone" in model else None


def package_path(kind: Any) -> list[str]:
    return kind.__module__.split(".")


@functools.cache
def registered(library: str) -> dict[str, list[Any]]:
    """What a name can mean in a library's scope: its own classes and mmcv's."""
    for package in ("models", "datasets"):
        import_module(f"{library}.{package}")
    found = defaultdict(list)
    for name in ("MODELS", "TASK_UTILS", "TRANSFORMS", "BATCH_AUGMENTS"):
        if registry := getattr(import_module(f"{library}.registry"), name, None):
            inherited = registry.parent.module_dict if registry.parent else {}
            for key, kind in (inherited | registry.module_dict).items():
                if package_path(kind)[0] != "shiftvit_mm":
                    found[key].append(kind)
    return dict(found)


def classes_named(library: str, name: Any) -> list[Any]:
    scope, _, short = str(name).rpartition(".")
    return registered(scope or library).get(short, []) if scope in ("", *LIBRARIES) else []


@functools.cache
def _definitions(module: str) -> dict[str, ast.AST]:
    """A module's classes and functions. Of two with one name, the outer is kept."""
    nodes = [*ast.walk(ast.parse(inspect.getsource(sys.modules[module])))]
    return {n.name: n for n in reversed(nodes) if isinstance(n, ast.ClassDef | ast.FunctionDef)}


@functools.cache
def _calls_and_references(code: Any) -> tuple[set[str], list[Any]]:
    tree = _definitions(code.__module__).get(code.__name__, ast.Pass())  # Or a named tuple.
    namespace, calls, references = vars(sys.modules[code.__module__]), set(), []
    pending: list[ast.AST] = [tree]
    while pending:
        node = pending.pop()
        # Only `init_cfg` and `pretrained` make it load anything, and they are cut out.
        if not (isinstance(node, ast.FunctionDef) and node.name == "init_weights"):
            pending += ast.iter_child_nodes(node)
        if isinstance(node, ast.Name):
            references.append(namespace.get(node.id))
        elif isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name):
            owner = namespace.get(node.value.id)
            references.append(getattr(owner, node.attr, None) if inspect.ismodule(owner) else None)
        elif isinstance(node, ast.Call):
            call = ast.unparse(node.func)
            if not call.endswith(".eval"):  # A module's mode.
                calls.add(call if call == "fileio.get" else call.rpartition(".")[2])
    return calls, references


def unsafe_calls(kind: Any) -> set[str]:
    """The unsafe calls in a class, its bases, and all code of the libraries that they name."""
    found, seen, pending = set(), set(), [kind]
    while pending:
        code = pending.pop()
        if not (inspect.isclass(code) or inspect.isfunction(code)) or code in seen:
            continue
        seen.add(code)
        is_swept = package_path(code)[0] in (*LIBRARIES, "mmcv") and "<" not in code.__qualname__
        if is_swept and code.__name__ not in GUARDED_FUNCTIONS:
            calls, references = _calls_and_references(code)
            found |= calls & {*UNSAFE_CALLS, "fileio.get"}
            pending += [*references, *getattr(code, "__bases__", ())]
    return found


def is_safe(library: str, name: str) -> bool:
    kinds = classes_named(library, name)
    # A name that no registry has is a layer's own option, such as "nms" or "bilinear".
    return not any(map(unsafe_calls, kinds)) if kinds else name.isidentifier()


def texts_in(library: str, value: Any, key: str) -> Iterator[tuple[str, str, str]]:
    """Yield ("types" or "words", key, text), passing over unsafe types and all under them."""
    if isinstance(value, str):
        yield "words", key, value
    elif isinstance(value, list | tuple):
        for item in value:
            yield from texts_in(library, item, key)
    elif isinstance(value, dict):
        if isinstance(name := value.get("type"), str):
            if not (is_safe(library, name) or is_loader(key, name)):
                return
            yield "types", key, name
        for child, item in value.items():
            if child not in {"type", *CUT_KEYS}:
                yield from texts_in(library, item, child)


def shipped_texts(library: str, cfg: dict[str, Any]) -> Iterator[tuple[str, str, str]]:
    return texts_in(library, config_parts(cfg), "")


def registered_texts(library: str) -> Iterator[tuple[str, str, str]]:
    for name, kinds in registered(library).items():
        for kind in kinds:
            key = next(filter(None, map(KEYS_OF_PACKAGES.get, package_path(kind))), None)
            if key and package_path(kind)[0] == library and is_safe(library, name):
                yield "types", key, name
                presets = getattr(kind, "arch_zoo", None) or getattr(kind, "arch_settings", None)
                yield from (("words", "arch", p) for p in presets or () if isinstance(p, str))


def derive(configs: dict[str, list[dict[str, Any]]]) -> dict[str, dict[str, list[str]]]:
    """Return each library's types by key, and under "words" all other text by key."""
    tables: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    for library, shipped in configs.items():
        found = {text for cfg in shipped for text in shipped_texts(library, cfg)}
        for table, key, text in found.union(registered_texts(library)):
            tables[library if table == "types" else table][key].add(text)
    return {
        name: {key: sorted(table[key]) for key in sorted(table)}
        for name, table in sorted(tables.items())
    }


def write(tables: dict[str, dict[str, list[str]]]) -> None:
    """One line for each key keeps the file short and its changes readable."""
    blocks = []
    for name, table in tables.items():
        lines = ",\n".join(f"  {json.dumps(key)}: {json.dumps(row)}" for key, row in table.items())
        blocks.append(f' "{name}": {{\n{lines}\n }}')
    DERIVED_LIST.write_text("{\n" + ",\n".join(blocks) + "\n}\n", encoding="utf-8")


def report_share(configs: dict[str, list[dict[str, Any]]]) -> None:
    for library, shipped in configs.items():
        refusals: Counter[str] = Counter()
        for cfg in shipped:
            try:
                stored_recipe(cfg)
            except UserError as error:
                refusals[str(error).partition(". Nothing")[0]] += 1
        print(
            f"{library}: {len(shipped) - refusals.total()} of {len(shipped)} single-image configs "
            f"pass ({len(config_files(library))} files in all)"
        )
        for reason, count in refusals.most_common():
            print(f"  {count} x {reason}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--share", action="store_true", help="report, and write nothing")
    share = parser.parse_args().share
    configs = {
        library: [c for path in config_files(library) if (c := single_image_config(library, path))]
        for library in LIBRARIES
    }
    if share:
        report_share(configs)
    else:
        write(derive(configs))


if __name__ == "__main__":
    main()
