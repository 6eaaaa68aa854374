"""Where a run's weights come from: the newest whole checkpoint, else the initial weights."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mmengine import Config
from mmengine.dist import all_gather_object, broadcast_object_list, is_main_process

from ...checkpoint.download import fetch
from ...checkpoint.format import Checkpoint, read_checkpoint
from ...checkpoint.zoo import ZooModel, best_public
from ...data.public_weights import read_weights
from ...errors import UserError
from ...registry import MODELS
from ...utils.config import as_list, entries_in, type_of
from ...utils.console import say
from ...utils.user_settings import UserSettings
from ..distributed import main_process_first
from ..work_dir.checkpoints import CheckpointStore, require_resumable

_OTHER_WEIGHTS = (
    "The run starts from these weights. Pass --pretrained with a file that you have, pretrain with "
    "the backbone's *_imagenet.py config and pass its best.pth, or pass --pretrained none to start "
    "from random weights."
)
# A user who sets one of these has chosen other weights, or a backbone that ours may not fit.
_OWN_START = re.compile(
    r"load_from|model\.(.*\.)?(init_cfg|pretrained)\b.*"
    r"|model\.backbone\.(?!drop_path_rate|frozen_stages|with_cp|impl|norm_eval).*"
)


@dataclass(frozen=True)
class StartingPoint:
    description: str
    checkpoint: Checkpoint | None = None
    resumes: bool = False
    is_random: bool = False


def choose_pretrained(cfg: Config, pretrained: str | Path | None) -> None:
    """Make `cfg` state the user's choice of initial weights, and no other."""
    if pretrained is not None:
        cfg.load_from = None if str(pretrained).lower() == "none" else str(pretrained)
    if pretrained is None and not cfg.get("load_from"):
        return
    for entry in entries_in(cfg.model):
        if entry.get("pretrained"):  # A source, or True for a wrapped timm model's own.
            entry["pretrained"] = False if entry["pretrained"] is True else None
        if _sources(entry.get("init_cfg")):
            others = [step for step in as_list(entry["init_cfg"]) if not _sources(step)]
            entry["init_cfg"] = others or None


def prefer_whole_model(
    cfg: Config, recipe: ZooModel, settings: UserSettings, resumed: Checkpoint | None
) -> None:
    """Make `cfg` start from a whole trained model, if one is public and the user names no other."""
    is_chosen = any(map(settings.sets, ("load_from", "model.init_cfg", "model.pretrained")))
    if is_chosen or cfg.get("load_from") or any(map(_OWN_START.fullmatch, settings.changed)):
        return
    if resumed:  # Its saved config goes on naming the weights that it began with.
        choose_pretrained(cfg, resumed.meta["config"].get("load_from"))
        return
    if not (public := best_public(recipe)):
        return
    failure = None
    with main_process_first():
        try:
            fetch(public.name)
        except UserError as error:
            failure = str(error)
    if failure := next(filter(None, all_gather_object(failure)), None):
        instead = "the backbone's weights" if _backbone_source(cfg) else "random weights"
        say(f"{failure} Without the whole model {public.name}, the run starts from {instead}.")
    else:
        say(f"A whole model trained on {public.dataset} is public: {public.name}.")
        choose_pretrained(cfg, public.name)


def find_resumed(store: CheckpointStore, resume: bool | Path) -> StartingPoint | None:
    """Return the named checkpoint, or for True the latest valid one, if there is any."""
    if not (found := _checkpoint_to_resume(store, resume)):
        return None
    path, checkpoint = found
    return StartingPoint(f"Resuming {path} at step {checkpoint.meta['step']}.", checkpoint, True)


def find_initial_weights(cfg: Config, *, was_resume_asked: bool) -> StartingPoint:
    """Fetch the weights that the config starts from."""
    preface = "Found no whole checkpoint to resume. " if was_resume_asked else ""
    source = cfg.get("load_from") or _backbone_source(cfg)
    if not source:
        return StartingPoint(f"{preface}Starting from random weights.", is_random=True)
    description = f"{preface}Starting from {source}."
    is_ours = type_of(cfg.model.get("backbone") or {}) in MODELS.module_dict
    if not cfg.get("load_from") and not is_ours:
        return StartingPoint(description)  # Its library knows more kinds of source than we do.
    try:
        with main_process_first():
            fetch(source)
    except UserError as error:
        raise UserError(f"{error} {_OTHER_WEIGHTS}") from error
    # A backbone reads its own `init_cfg`.
    return StartingPoint(description, read_weights(source) if cfg.get("load_from") else None)


def _backbone_source(cfg: Config) -> str | None:
    backbone = cfg.model.get("backbone") or {}
    older = [part.get("pretrained") for part in (cfg.model, backbone)]
    sources = [*_sources(backbone.get("init_cfg")), *filter(None, older)]
    return next(("the backbone's own weights" if s is True else s for s in sources), None)


def _sources(init_cfg: Any) -> list[str]:
    return [step["checkpoint"] for step in entries_in(init_cfg) if step.get("checkpoint")]


def _checkpoint_to_resume(
    store: CheckpointStore, resume: bool | Path
) -> tuple[Path, Checkpoint] | None:
    if isinstance(resume, Path) and resume.resolve() != store.last.resolve():
        if store.newest_first():
            raise UserError(
                f"Resuming {resume} would overwrite the run in {store.last.parent}. Pass another "
                "--work-dir, or --resume alone to continue that run."
            )
        checkpoint = read_checkpoint(resume)
        require_resumable(resume, checkpoint)
        return resume, checkpoint
    found = store.latest_valid() if is_main_process() else None
    choice = [found[0].absolute() if found else None]
    broadcast_object_list(choice)
    if found or choice[0] is None:
        return found
    return choice[0], read_checkpoint(choice[0])
