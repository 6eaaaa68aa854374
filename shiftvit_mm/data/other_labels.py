"""Detectors whose recipes read more than objects: stuff, proposals or unlabelled images."""

from mmengine import Config

from ..errors import UserError
from ..utils.config import entries_in, steps_named, type_of
from .corpus import Corpus

_OF_ONE_CLASS = ("RPN", "CrowdDet")
_NEEDS = {
    "PanopticFPN": (
        "learns stuff from panoptic labels, and the data has objects only. Leave out --data, and "
        "name a panoptic dataset in the config."
    ),
    "FastRCNN": "takes a file of proposals beside each image. Use Faster R-CNN, which makes them.",
}


def fit_to_objects(cfg: Config, corpus: Corpus, *, is_trained: bool) -> list[str]:
    """Leave out the parts of a model that need other labels, or refuse it. Returns notes."""
    model, notes = cfg.model, []
    if need := _NEEDS.get(type_of(model)):
        raise UserError(f"{type_of(model)} {need}")
    if type_of(model) in _OF_ONE_CLASS and len(corpus.classes) > 1:
        raise UserError(
            f"{type_of(model)} tells no classes apart, and the data has {len(corpus.classes)}. Use "
            "Faster R-CNN, or data with one class."
        )
    loaders = [cfg.get(f"{name}_dataloader") for name in ("train", "val", "test")]
    if model.get("panoptic_head"):
        if model.test_cfg.get("panoptic_on", True):
            notes.append("The data has no stuff: the model learns and is scored on objects only.")
        model.test_cfg.update(panoptic_on=False, instance_on=True)
        for step in steps_named("LoadPanopticAnnotations", loaders):
            step.update(type="LoadAnnotations", with_bbox=True, with_mask=True)
    elif is_trained and (model.get("roi_head") or {}).get("semantic_head"):
        model.roi_head.semantic_head = model.roi_head.semantic_roi_extractor = None
        notes.append("The data has no stuff: the model's semantic branch is left out.")
    else:
        return notes
    for entry in entries_in([loaders, model.get("data_preprocessor")]):
        entry.update({key: False for key in ("with_seg", "pad_seg") if entry.get(key)})
    return notes
