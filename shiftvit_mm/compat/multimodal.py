"""mmpretrain's multimodal models import names that transformers 5 removed."""

from importlib.metadata import version
from types import ModuleType


def turn_off_beside_transformers_5(dependency: ModuleType) -> None:
    if dependency.WITH_MULTIMODAL and int(version("transformers").split(".")[0]) >= 5:
        vars(dependency)["WITH_MULTIMODAL"] = False
