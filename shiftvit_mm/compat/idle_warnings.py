"""Warnings that the frozen libraries give on their own standard recipes, where no user can act."""

import warnings

# The start of each message, and the module that is blamed for it.
_IDLE_WARNINGS = {
    "pkg_resources is deprecated": "",
    "``build_loss`` would be deprecated": "mmseg",
    "Default ``avg_non_ignore`` is False": "mmseg",
    "The draw is False": "mmseg",
    "For binary segmentation, we suggest": "mmseg",
    ".*`broadcast_buffers` is deprecated": "",
    "Setting (OMP|MKL)_NUM_THREADS": "mmengine",
    "The shape of value will convert": "mmengine",
}


def silence() -> None:
    for message, module in _IDLE_WARNINGS.items():
        warnings.filterwarnings("ignore", message, module=module)
