"""What a stock config still says about the backbone that one of ours has replaced."""

from collections.abc import Mapping
from typing import Any

from mmengine import Config

from ...errors import UserError
from ...registry import MODELS
from ...utils.config import entries_in, type_of
from ...utils.console import say
from ...utils.user_settings import UserSettings

# Parts that work only with their own backbone, and what they take from it.
_TIED_PARTS = {
    "RFP": "a backbone that takes the pyramid's maps back in",
    "TridentFasterRCNN": "TridentResNet's three dilated branches",
    "PIDHead": "PIDNet's three branches",
    "DDRHead": "DDRNet's two branches",
    "DPTHead": "a class token with each map",
    "DeiTClsHead": "a class token and a distillation token",
    "ConformerHead": "Conformer's two branches",
}


def fit_to_our_backbone(cfg: Config, settings: UserSettings) -> None:
    """Refuse the parts that need another backbone, and deal with mmseg's `model.pretrained`."""
    if not _has_our_backbone(cfg.model):
        return
    for kind in _TIED_PARTS.keys() & map(type_of, entries_in(cfg.model)):
        raise UserError(
            f"{kind} needs {_TIED_PARTS[kind]}, which {type_of(cfg.model.backbone)} does not "
            "offer. Keep the config's own backbone, or use another neck or head."
        )
    if cfg.default_scope == "mmseg" and cfg.model.get("pretrained"):
        _adopt_pretrained(cfg.model, settings)


def _adopt_pretrained(model: Any, settings: UserSettings) -> None:
    """mmseg would pass it to the backbone, as an argument that ours do not take."""
    source, model.pretrained = model.pretrained, None
    bases = [base.get("model") or {} for base in settings.bases]
    if any(base.get("pretrained") == source and _has_other_backbone(base) for base in bases):
        say(f"model.pretrained ({source}) is for the backbone that was replaced, and is not used.")
    elif model.backbone.get("init_cfg"):
        raise UserError("Give either model.pretrained or the backbone's init_cfg, not both.")
    else:
        model.backbone.init_cfg = dict(type="Pretrained", checkpoint=source)


def _has_our_backbone(model: Mapping[str, Any]) -> bool:
    backbone = model.get("backbone") or {}
    # The libraries have a SwinTransformer and a VisionTransformer too.
    is_scoped = str(backbone.get("type")).startswith(f"{MODELS.scope}.")
    return is_scoped or type_of(backbone) == "ShiftViT"


def _has_other_backbone(model: Mapping[str, Any]) -> bool:
    return "backbone" in model and not _has_our_backbone(model)
