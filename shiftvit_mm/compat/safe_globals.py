"""The few classes that mmengine's and the authors' checkpoints need under `weights_only`."""

from argparse import Namespace
from pickle import UnpicklingError
from typing import Any

import numpy as np
import torch
from mmengine.logging import HistoryBuffer


def _history_statistic(owner: object, name: str) -> Any:
    """Stand in for `getattr`, which would let a file reach any module's globals."""
    if owner is not HistoryBuffer or name not in ("min", "max", "mean", "current"):
        raise UnpicklingError(f"the file asks for the attribute {name!r}")
    return getattr(HistoryBuffer, name)


def allow_checkpoint_classes() -> None:
    """Add them to torch's allow-list."""
    constructors: dict[str, Any] = {
        "_reconstruct": np.zeros(0).__reduce__()[0],
        "scalar": np.float64(0).__reduce__()[0],
    }
    numeric_codes = "?" + np.typecodes["AllInteger"] + np.typecodes["Float"]
    dtypes = {type(np.dtype(code)) for code in numeric_codes}
    classes = (HistoryBuffer, Namespace, np.ndarray, np.dtype, *dtypes)
    torch.serialization.add_safe_globals(
        [
            # With their names, or another library's `with safe_globals(...)` would remove them.
            *((kind, f"{kind.__module__}.{kind.__qualname__}") for kind in classes),
            (_history_statistic, "builtins.getattr"),
            # numpy 2 renamed its core package, and checkpoints have either name.
            *(
                (function, f"numpy.{core}.multiarray.{name}")
                for name, function in constructors.items()
                for core in ("core", "_core")
            ),
        ]
    )
