"""mmpretrain's multimodal models import names that transformers 5 removed."""

from importlib.metadata import version
from types import ModuleType


def disable_with_transformers_5(dependency: ModuleType) -> None:
    """Have mmpretrain skip its multimodal models, so that the others can be imported.

    Args:
        dependency: The module `mmpretrain.utils.dependency`.
    """
    if dependency.WITH_MULTIMODAL and int(version("transformers").split(".")[0]) >= 5:
        vars(dependency)["WITH_MULTIMODAL"] = False
