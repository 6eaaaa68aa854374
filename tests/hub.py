"""Public weights for tests."""

import pytest

from shiftvit_mm.checkpoint.download import OfflineError
from shiftvit_mm.checkpoint.format import read_checkpoint


def hub_tensors(repo):
    """A hub repository's tensors. Only a hub that cannot be reached skips the test."""
    try:
        return read_checkpoint(f"hf://{repo}").tensors
    except OfflineError as error:
        pytest.skip(str(error))
