"""mmengine resolves `_base_ = 'library::file.py'` only for a fixed list of libraries."""

from mmengine import Config

from ..paths import CONFIG_ROOT

_PREFIX = "shiftvit_mm::"


def allow_ours() -> None:
    stock_get_cfg_path = Config._get_cfg_path

    def get_cfg_path(base: str, filename: str) -> tuple[str, str | None]:
        if base.startswith(_PREFIX):
            return str(CONFIG_ROOT / base.removeprefix(_PREFIX)), None
        return stock_get_cfg_path(base, filename)

    Config._get_cfg_path = staticmethod(get_cfg_path)  # type: ignore[assignment,method-assign]
