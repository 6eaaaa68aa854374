import ast
from importlib.util import resolve_name
from pathlib import Path

import shiftvit_mm

PACKAGE = Path(shiftvit_mm.__file__).parent
# A layer may import only those before it.
LAYERS = [
    *("version", "errors", "tasks", "registry", "utils", "compat"),
    *("ops", "checkpoint", "models", "data", "evaluation", "engine", "pruning", "inference"),
    *("export", "apis", "benchmark", "reproduce", "cli", "__main__", "__init__"),
]


def imported_layers(path):
    package = ".".join(path.relative_to(PACKAGE.parent).parent.parts)
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            for name in node.names:
                root, layer, *_ = f"{module}.{name.name}".split(".")
                if root == "shiftvit_mm":
                    yield layer


def test_imports_point_one_way():
    sources = [path for path in PACKAGE.rglob("*.py") if "configs" not in path.parts]
    upward = {
        (str(path.relative_to(PACKAGE)), layer)
        for path in sources
        for layer in imported_layers(path)
        if LAYERS.index(layer) > LAYERS.index(path.relative_to(PACKAGE).with_suffix("").parts[0])
    }
    assert len(sources) > 50
    assert upward == set()
