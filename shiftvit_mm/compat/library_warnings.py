"""Warnings that the frozen libraries give on their own standard recipes, where no user can act."""

import warnings

# The start of each message, and the module that it is attributed to.
_IGNORED = {
    "pkg_resources is deprecated": "",
    "``build_loss`` would be deprecated": "mmseg",
    "Default ``avg_non_ignore`` is False": "mmseg",
    "The draw is False": "mmseg",
    "For binary segmentation, we suggest": "mmseg",
    ".*`broadcast_buffers` is deprecated": "",
    "Setting (OMP|MKL)_NUM_THREADS": "mmengine",
    "The shape of value will convert": "mmengine",
}


def ignore() -> None:
    """Add a filter for each of these warnings."""
    for message, module in _IGNORED.items():
        warnings.filterwarnings("ignore", message, module=module)
