"""Which trackers a config asks for, and whether they are installed."""

import os
from importlib.util import find_spec
from typing import Any

from mmengine import Config

from ...errors import UserError, check_choices
from ...utils.config import as_list, type_of

_BY_FLAG = {
    "tensorboard": "TensorboardVisBackend",
    "wandb": "WandbVisBackend",
    "mlflow": "MLflowVisBackend",
}
_PACKAGES = {backend: name for name, backend in _BY_FLAG.items()} | {
    "AimVisBackend": "aim",
    "ClearMLVisBackend": "clearml",
    "DVCLiveVisBackend": "dvclive",
    "NeptuneVisBackend": "neptune",
}


def chosen_backends(cfg: Config) -> list[dict[str, Any]]:
    """The settings of those in `visualizer.vis_backends`, and of the one that `tracker` names."""
    backends = as_list((cfg.to_dict().get("visualizer") or {}).get("vis_backends"))
    if (kind := _BY_FLAG.get(cfg.get("tracker"))) and kind not in map(type_of, backends):
        backends.append(dict(type=kind))
    # The work dir has all that the local backend would write.
    return [backend for backend in backends if type_of(backend) != "LocalVisBackend"]


def check_trackers(cfg: Config) -> None:
    """Refuse an unknown tracker, or one whose package is missing."""
    if cfg.get("tracker") is not None:
        check_choices("tracker", [str(cfg.tracker)], _BY_FLAG)
    for backend in chosen_backends(cfg):
        package = _PACKAGES.get(type_of(backend))
        needed = [package] if package else []
        has_store = backend.get("tracking_uri") or "MLFLOW_TRACKING_URI" in os.environ
        if package == "mlflow" and find_spec("mlflow") and not has_store:
            needed = ["sqlalchemy", "alembic"]  # mlflow-skinny comes without these.
        if missing := " ".join(name for name in needed if not find_spec(name)):
            raise UserError(
                f"The tracker {package} needs a package that is missing. Run: pip install {missing}"
            )
