"""Tell what a user has set from what a config inherits from ours or a library's."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from mmengine import Config

from .config import flatten
from .config_files import ConfigSource
from .paths import CONFIG_ROOT


@dataclass(frozen=True)
class UserSettings:
    """A user's own part of a config.

    Args:
        options: The overrides of `--cfg-options`.
        changed: By dotted key, each value that differs from what the config builds on.
        bases: The configs that it builds on, nearest first.
        text: The user's own config files.
        shipped: The files of ours or a library's that it is, or builds on directly.
        edits: For each base, the text and the overrides that the user has laid over it.
    """

    options: Mapping[str, Any] = field(default_factory=dict)
    changed: Mapping[str, Any] = field(default_factory=dict)
    bases: tuple[Mapping[str, Any], ...] = ()
    text: str = ""
    shipped: tuple[Path, ...] = ()
    edits: tuple["UserSettings", ...] = ()

    def sets(self, key: str) -> bool:
        """Whether the user gives `key` a value, even the one that it would inherit."""
        words = [re.compile(rf"\b{part}\b") for part in key.split(".")]
        statements = re.split(r"\n(?=\w)", re.sub("#.*", "", self.text))
        is_stated = any(all(word.search(text) for word in words) for text in statements)
        return is_stated or key in self.changed


def user_settings(
    source: ConfigSource, cfg: Config, options: Mapping[str, Any] | None
) -> UserSettings:
    """Compare `cfg`, which `load_config(source, options)` returned, with what it builds on."""
    options, own, shipped = dict(options or {}), [], []
    pending = [Path(cfg.filename)] if cfg.filename and Path(cfg.filename).is_file() else []
    for path in pending:
        if path.resolve().is_relative_to(CONFIG_ROOT) or ".mim" in path.parts:
            shipped.append(path)
        else:
            own.append(path)
            names = Config._get_base_files(str(path))
            names = [name.replace("{{fileDirname}}", str(path.parent.absolute())) for name in names]
            found = (Path(Config._get_cfg_path(name, str(path))[0]) for name in names)
            pending += filter(Path.is_file, found)  # Not one that an environment variable names.
    # A `Config` may have been edited since it was read, so its own file is a base too.
    is_compared = isinstance(source, Config) or options
    bases = {path: _read(path) for path in pending[0 if is_compared else 1 :]}
    flat = {path: flatten(base) for path, base in bases.items()}
    inherited = {key for path in shipped for key in flat.get(path, ())}
    changed = {
        key: value
        for key, value in flatten(cfg.to_dict(), skip=["_scope_"]).items()
        if any(base.get(key, value) != value for base in flat.values())
        or (inherited and key not in inherited)
    }
    texts = [path.read_text(encoding="utf-8") if path in own else "" for path in pending]
    given = flatten(options, skip=["_delete_"])
    changed |= given
    above = ("\n".join(texts[: pending.index(path)]) for path in bases)
    edits = tuple(UserSettings(options, given, text=text) for text in above)
    text = "\n".join(filter(None, texts))
    return UserSettings(options, changed, tuple(bases.values()), text, tuple(shipped), edits)


def _read(path: Path) -> Mapping[str, Any]:
    return Config.fromfile(str(path), import_custom_modules=False).to_dict()
