"""What the data decides holds too for the pipelines that a hook switches to late in training."""

from mmengine import Config

from ..utils.config import switched_pipelines
from .choices import Choices


def apply_to_switched_pipelines(choices: Choices, cfg: Config, *, keep_shifts: bool) -> None:
    """Edit each as `Choices.apply` edits the first one. That has scaled their sizes already."""
    choices = Choices(flip=choices.flip, whole_image=choices.whole_image)
    for hook, key in switched_pipelines(cfg):
        stage = Config(dict(model={}, train_dataloader=dict(dataset=dict(pipeline=hook[key]))))
        choices.apply(stage, keep_shifts=keep_shifts)
        hook[key] = stage.train_dataloader.dataset.pipeline
