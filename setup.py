import re
from pathlib import Path

from setuptools import find_packages, setup

ROOT = Path(__file__).parent
VERSION = re.findall(r'"(.+)"', (ROOT / "shiftvit_mm/version.py").read_text())[0]
REQUIREMENTS = [
    line for line in (ROOT / "requirements.txt").read_text().splitlines() if line[:1].isalpha()
]
# The wheel carries the config tree inside the package, so that commands find configs by name.
CONFIG_PACKAGES = sorted(
    {
        ".".join(("shiftvit_mm", *path.parent.relative_to(ROOT).parts))
        for path in (ROOT / "configs").rglob("*.py")
    }
)

setup(
    name="shiftvit_mm",
    version=VERSION,
    description="ShiftViT and Swin backbones for mmdet, mmseg and mmpretrain",
    long_description=(ROOT / "README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    license="Apache-2.0",
    python_requires=">=3.11",
    packages=find_packages(include=["shiftvit_mm*"]) + CONFIG_PACKAGES,
    package_dir={"shiftvit_mm.configs": "configs"},
    package_data={
        "shiftvit_mm": ["py.typed"],
        "shiftvit_mm.data": ["*.txt"],
        "shiftvit_mm.evaluation.report": ["templates/*"],
        "shiftvit_mm.inference": ["*.json"],
        "shiftvit_mm.configs": ["*.yml"],
    },
    install_requires=REQUIREMENTS,
    extras_require={
        "export": ["onnx", "onnxruntime", "onnxscript"],
        "tensorboard": ["tensorboard"],
        "wandb": ["wandb"],
        "mlflow": ["mlflow"],
        "dev": [
            *("hypothesis", "mypy", "pytest", "pytest-xdist", "ruff", "timm", "types-PyYAML"),
            # The trackers. Of MLflow, only the client and its SQLite store.
            *("tensorboard", "wandb", "mlflow-skinny", "sqlalchemy", "alembic"),
        ],
    },
    entry_points={"console_scripts": ["shiftvit-mm = shiftvit_mm.cli:main"]},
)
