"""Classes that share a name with a checkpoint's keep their weights."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from shiftvit_mm.checkpoint.format import Checkpoint
from shiftvit_mm.checkpoint.loading import shared_classes, start_from

NAMES = st.lists(st.sampled_from("abcdef"), min_size=1, unique=True)


def model_of(count):
    layers = dict(
        fc_cls=nn.Linear(2, count + 1),
        fc_reg=nn.Linear(2, 4 * count),
        conv_logits=nn.Conv2d(2, count, 1),
        conv_seg=nn.Conv2d(2, count, 1),
    )
    parts = dict(roi_head=nn.ModuleDict(layers), head=nn.ModuleDict(dict(fc=nn.Linear(2, count))))
    return nn.ModuleDict(dict(backbone=nn.Linear(1, 1), **parts))


@given(NAMES, NAMES)
def test_each_class_has_its_old_rows_or_fresh_ones(old, new):
    trained, model = model_of(len(old)).state_dict(), model_of(len(new))
    fresh = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    start_from(model, Checkpoint(trained, {"dataset_meta": {"classes": old}}), new)
    for name, tensor in model.state_dict().items():
        width = 4 if "fc_reg" in name else 1
        for label, class_name in enumerate(new if "backbone" not in name else ()):
            source, row = (trained, old.index(class_name)) if class_name in old else (fresh, label)
            assert torch.equal(tensor.split(width)[label], source[name].split(width)[row])
        if "fc_cls" in name and set(old) & set(new):
            assert torch.equal(tensor[-1], trained[name][-1])


@pytest.mark.parametrize(
    ("old", "new", "shared"),
    [
        (["dog", "traffic light"], ["Traffic_Light", "cat"], {0: 1}),
        (["tench, Tinca tinca", "tabby, tabby cat"], ["tabby cat", "tench"], {0: 1, 1: 0}),
        (["crane", "crane"], ["crane"], {}),
        (["cardigan, corgi", "cardigan"], ["cardigan"], {0: 1}),
        (["0", "1", "class_2"], ["1", "class_2"], {}),
    ],
)
def test_names_match_by_spelling_and_synonym_but_never_by_guess(old, new, shared):
    assert shared_classes(old, new) == shared
