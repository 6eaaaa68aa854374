"""A backend that keeps one record over resumes, and whose failure does not stop the run."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from mmengine import Config
from mmengine.dist import is_main_process
from mmengine.logging import MMLogger
from mmengine.registry import VISBACKENDS

from ...errors import UserError
from ...models.build import config_errors
from ...utils.console import say
from ...utils.files import write_json
from .backends import REPLACEMENTS
from .rows import Row

_FOLDER, _SUFFIX = "vis_data", ".record.json"
_BACKEND_KEYS = ("visualizer", "vis_backends")


def forget_records(work_dir: Path) -> None:
    """A run that starts over one without a checkpoint must not continue that one's records."""
    if is_main_process():
        for path in (work_dir / _FOLDER).glob(f"*{_SUFFIX}"):
            path.unlink()


class Tracker:
    """Stands for a backend in the visualizer. It starts at its first use, in the first process.

    `vis_data/NAME.record.json` has the record's id, the position of the last row that it got,
    and that position when it was last closed.

    Args:
        name: The backend's name in the visualizer.
        settings: The backend's entry in the config.
        work_dir: The run's folder.
    """

    def __init__(self, name: str, settings: dict[str, Any], work_dir: Path) -> None:
        self._name, self._file = name, work_dir / _FOLDER / f"{name}{_SUFFIX}"
        self._record: dict[str, Any] = dict(id=None, sent=[], closed_at=[])
        self._config = Config()
        # A backend that finds a `work_dir` in the config uploads files from there.
        self._uploads = dict(work_dir=str(work_dir)) if settings.get("artifact_suffix") else {}
        self._backend: Any = None
        self._is_started = self._has_failed = False
        if is_main_process() and self._file.exists():
            with self._guard():
                self._record = json.loads(self._file.read_text(encoding="utf-8"))
        options = dict(save_dir=str(self._file.parent)) | settings
        with self._guard(), config_errors(name):
            kind = options["type"]
            if ours := REPLACEMENTS.get(VISBACKENDS.get(kind) if isinstance(kind, str) else kind):
                options |= dict(type=ours, record_id=self._record["id"])
            self._backend = VISBACKENDS.build(options)

    def add(self, row: Row) -> None:
        """Send a row, unless the record has it: a run repeats the steps since its checkpoint."""
        if row.position > self._record["sent"]:
            self._call("add_scalars", row.values, row.step)
            self._remember(sent=row.position)

    def start(self) -> None:
        if self._is_started or self._has_failed or not is_main_process():
            return
        self._is_started = True
        self._call("add_config", self._config)
        self._remember(id=getattr(self._backend, "record_id", None))
        sent, closed_at = self._record["sent"], self._record["closed_at"]
        if self._is_working and sent != closed_at and hasattr(self._backend, "recover"):
            with self._guard():
                self._remember(sent=self._backend.recover(sent, closed_at))

    def finish(self, *, failed: bool) -> None:
        if self._is_started:
            with self._guard():
                self._backend.failed = failed
                self._backend.close()
            self._remember(closed_at=self._record["sent"])

    # What the visualizer, and hooks through it, ask of a backend.

    @property
    def experiment(self) -> Any:
        self.start()
        return self._backend.experiment if self._is_working else None

    def add_config(self, config: Config, **_: Any) -> None:
        # The backends' own settings may hold a token.
        settings = {k: v for k, v in config.to_dict().items() if k not in _BACKEND_KEYS}
        self._config = Config(settings | self._uploads, format_python_code=False)

    def add_graph(self, *args: Any, **kwargs: Any) -> None:
        self._call("add_graph", *args, **kwargs)

    def add_image(self, *args: Any, **kwargs: Any) -> None:
        self._call("add_image", *args, **kwargs)

    def add_scalar(self, *args: Any, **kwargs: Any) -> None:
        self._call("add_scalar", *args, **kwargs)

    def add_scalars(self, *args: Any, **kwargs: Any) -> None:
        self._call("add_scalars", *args, **kwargs)

    def close(self) -> None:
        """Leave it to `finish`, which knows how the run ended."""

    @property
    def _is_working(self) -> bool:
        return self._is_started and not self._has_failed

    def _call(self, method: str, *args: Any, **kwargs: Any) -> None:
        self.start()
        if self._is_working:
            with self._guard():
                getattr(self._backend, method)(*args, **kwargs)

    def _remember(self, **facts: Any) -> None:
        if self._is_working:
            self._record |= facts
            with self._guard():
                write_json(self._file, self._record)

    @contextmanager
    def _guard(self) -> Iterator[None]:
        try:
            yield
        except UserError:
            raise
        except (Exception, SystemExit) as error:  # Each tracker fails in its own ways.
            MMLogger.get_current_instance().info(f"{self._name} failed.", exc_info=True)
            if not self._has_failed:
                say(
                    f"The tracker {self._name} failed ({type(error).__name__}: {error}). The run "
                    "goes on without it, and its log has the details."
                )
            self._has_failed = True
