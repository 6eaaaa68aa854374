"""Find and read a config."""

import copy
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeAlias

from mmengine import Config

from ..errors import UserError, did_you_mean
from .config_keys import check_key, drop_size_variable
from .gc import gc_paused
from .outputs import is_run
from .paths import CONFIG_ROOT

ConfigSource: TypeAlias = str | Path | Config


def list_configs() -> list[str]:
    """The names of the bundled configs."""
    paths = (path.relative_to(CONFIG_ROOT) for path in CONFIG_ROOT.rglob("*.py"))
    return sorted(path.with_suffix("").as_posix() for path in paths if "_base_" not in path.parts)


def find_config(config: str | Path) -> Path:
    """The file that `config` names, as a path or as a bundled config's name."""
    if Path(config).is_file():
        return Path(config)
    name = Path(config).as_posix().removeprefix("configs/").removesuffix(".py")
    names = list_configs()
    if name in names:
        return CONFIG_ROOT / f"{name}.py"
    hint = did_you_mean(name, names)
    raise UserError(f"There is no config {config}. {hint}`shiftvit-mm configs` lists them all.")


def load_config(config: ConfigSource, options: Mapping[str, Any] | None = None) -> Config:
    """Read `config`, or copy it, with `options` merged in as `--cfg-options` does."""
    if isinstance(config, Config):
        cfg = copy.deepcopy(config)
    else:
        path = find_config(config)
        try:
            with gc_paused():  # Its custom_imports bring in the task library.
                cfg = Config.fromfile(str(path))
        except Exception as error:  # A config is a program, and may raise anything.
            reason = f"{type(error).__name__}: {error.__cause__ or error}"
            raise UserError(f"{path} cannot be read as a config. {reason}") from error
    drop_size_variable(cfg)
    for key in options or {}:
        check_key(cfg, key)
    try:
        cfg.merge_from_dict(copy.deepcopy(dict(options or {})))  # Merging pops `_delete_`.
    except (AssertionError, KeyError, TypeError) as error:
        raise UserError(f"--cfg-options do not fit the config: {error}") from error
    return cfg


def trained_weights(
    cfg: Config, checkpoint: str | Path | None, options: Mapping[str, Any] | None
) -> str | Path | None:
    """`checkpoint`, or else the config's `load_from`, unless that is only where a run began."""
    path, checkpoint = Path(cfg.filename or ""), checkpoint or (options or {}).get("load_from")
    if not checkpoint and path.name == "config.py" and is_run(path.parent):
        raise UserError(
            f"{path} names only the weights that its run started from. Give a checkpoint too, "
            f"such as {path.with_name('last.pth')}."
        )
    return checkpoint or cfg.get("load_from")


def config_name(cfg: Config) -> str:
    """A name for the config's work dir."""
    path = Path(cfg.filename or "run").resolve()
    if path.is_relative_to(CONFIG_ROOT):
        return "_".join(path.relative_to(CONFIG_ROOT).with_suffix("").parts)
    return path.parent.name if path.name == "config.py" else path.stem
