import ast
import inspect
import re
from importlib import import_module
from importlib.util import resolve_name
from pathlib import Path

import pytest

import shiftvit_mm
from shiftvit_mm.tasks import TASKS

PACKAGE = Path(shiftvit_mm.__file__).parent
TREES = {
    path.relative_to(PACKAGE): ast.parse(path.read_text(encoding="utf-8"))
    for path in PACKAGE.rglob("*.py")
    if "configs" not in path.relative_to(PACKAGE).parts
}
# A layer may import only those before it.
LAYERS = [
    *("version", "errors", "registry", "utils", "compat", "ops", "checkpoint", "models"),
    *("data", "evaluation", "engine", "pruning", "inference", "export", "tasks", "apis"),
    *("benchmark", "reproduce", "cli", "__main__", "__init__"),
]
# Saved configs import these by name.
STORED_MODULES = [
    *("engine.optimizer", "models.detection", "models.segmentation"),
    *("pruning.dilution", "pruning.selection", "evaluation.coco_metric", "evaluation.iou_metric"),
    *("data.detection", "data.segmentation", "data.classification", "data.object_masks"),
]


def layer_of(path):
    return path.with_suffix("").parts[0]


def imported_layers(path, tree):
    package = ".".join(("shiftvit_mm", *path.parent.parts))
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            for name in node.names:
                root, layer, *_ = f"{module}.{name.name}".split(".")
                if root == "shiftvit_mm":
                    yield layer


def test_imports_point_one_way():
    upward = {
        (str(path), layer)
        for path, tree in TREES.items()
        for layer in imported_layers(path, tree)
        if LAYERS.index(layer) > LAYERS.index(layer_of(path))
    }
    assert len(TREES) > 50
    assert upward == set()


def test_only_the_tasks_package_tells_tasks_apart():
    """A file may name its own task. A table or a branch needs two names, or a comparison."""
    # "segmentation" is also a field of COCO's files.
    names = {task.name for task in TASKS}
    telling = []
    for path, tree in TREES.items():
        constants = {n.value for n in ast.walk(tree) if isinstance(n, ast.Constant)} & names
        compared = [
            node
            for node in ast.walk(tree)
            if isinstance(node, ast.Compare) and isinstance(node.ops[0], ast.Eq | ast.NotEq)
            for side in (node.left, *node.comparators)
            if isinstance(side, ast.Constant) and side.value in names
        ]
        if layer_of(path) != "tasks" and (len(constants - {"segmentation"}) > 1 or compared):
            telling.append(str(path))
    assert telling == []


@pytest.mark.parametrize("name", STORED_MODULES)
def test_a_module_that_saved_configs_import_is_a_real_home(name):
    members = vars(import_module(f"shiftvit_mm.{name}")).values()
    homes = {member.__module__ for member in members if inspect.isclass(member)}
    assert any(home.startswith(f"shiftvit_mm.{name}") for home in homes)


def test_public_functions_and_registered_classes_document_their_arguments():
    undocumented = []
    for path, tree in TREES.items():
        for node in tree.body:
            if isinstance(node, ast.ClassDef) and "register_module" in ast.dump(node):
                functions = [item for item in node.body if getattr(item, "name", "") == "__init__"]
            elif layer_of(path) == "apis" and isinstance(node, ast.FunctionDef):
                functions = [] if node.name.startswith("_") else [node]
            else:
                continue
            text = ast.get_docstring(node) or ""
            arguments = [a.arg for f in functions for a in (*f.args.args, *f.args.kwonlyargs)]
            undocumented += [
                f"{node.name}({name})"
                for name in arguments
                if name != "self" and not re.search(rf"^ +{name}: ", text, re.MULTILINE)
            ]
            undocumented += [node.name] * (isinstance(node, ast.ClassDef) and not text)
    assert undocumented == []
