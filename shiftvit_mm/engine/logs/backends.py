"""mmengine's backends, made to continue a record and to upload only what is asked for.

Each takes its stock arguments, and `record_id`: the record to continue, or None for a new one.
Once started it has the id in `record_id`. `failed` tells `close` how the run ended.
"""

import os
import re
import sqlite3
import uuid
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
from mmengine import Config, visualization
from mmengine.visualization.vis_backend import force_init_env

from ...utils.config import flatten

_PROJECT = "shiftvit_mm"


class TensorboardBackend(visualization.TensorboardVisBackend):
    """A record is a subfolder, since TensorBoard joins all the event files of one folder."""

    def __init__(self, save_dir: str, record_id: str | None) -> None:
        self.record_id = record_id or uuid.uuid4().hex[:8]
        super().__init__(str(Path(save_dir, self.record_id)))

    def add_scalars(self, scalar_dict: dict[str, Any], step: int = 0, *_: Any, **__: Any) -> None:
        super().add_scalars(scalar_dict, step)
        self.experiment.flush()  # A killed run must not lose a row that counts as sent.


class WandbBackend(visualization.WandbVisBackend):
    """Plots against the optimizer step, and uploads code only if `log_code_name` is given."""

    failed = False

    def __init__(self, save_dir: str, record_id: str | None, **settings: Any) -> None:
        defaults = dict(project=_PROJECT, name=Path(save_dir).parent.name)
        options = {k: v for k, v in defaults.items() if f"WANDB_{k.upper()}" not in os.environ}
        options |= settings.pop("init_kwargs", None) or {}
        if record_id:
            options |= dict(id=record_id, resume="allow")
        super().__init__(save_dir, options, **settings)
        self.record_id, self._code_name = record_id, settings.get("log_code_name")

    def add_config(self, config: Config, **_: Any) -> None:
        self._run = self.experiment.run
        self.record_id = self._run.id
        # W&B's own step counts calls, and takes no two rows at one step.
        self._run.define_metric("step", hidden=True)
        self._run.define_metric("*", step_metric="step")
        self._run.config.update(config.to_dict(), allow_val_change=True)
        if self._code_name:
            self._run.log_code(name=self._code_name)

    def recover(self, sent: list[int], closed_at: list[int]) -> list[int]:
        """Return the position up to which the record is whole. A kill loses W&B's buffers.

        Args:
            sent: The position of the last row that was sent before the kill.
            closed_at: The same, when the record was last closed.
        """
        if not self._run.offline:
            return max(closed_at, min(sent, [self._run.summary.get("step", 0), False]))
        # Each start has a folder. The killed one's rows are sent again, so it must not be synced.
        present = Path(self._run.dir).parent
        files = present.parent.glob(f"*run-*/run-{self.record_id}.wandb")
        earlier = [path for path in files if path.parent != present]
        killed = max(earlier, key=lambda p: p.parent.name.removeprefix("offline-"), default=None)
        if killed and not killed.parent.name.startswith("offline-"):
            return sent  # Only the server knows.
        if killed:
            killed.rename(killed.with_suffix(".killed"))
        return closed_at

    def add_scalar(self, name: str, value: Any, step: int = 0, **_: Any) -> None:
        self.add_scalars({name: value}, step)

    def add_scalars(self, scalar_dict: dict[str, Any], step: int = 0, *_: Any, **__: Any) -> None:
        super().add_scalars({**scalar_dict, "step": step})

    def close(self) -> None:
        if hasattr(self, "_run"):
            self._run.finish(exit_code=int(self.failed))


class MLflowBackend(visualization.MLflowVisBackend):
    """Logs to the store that the user has chosen, or else to `mlflow.db` in `save_dir`.

    The stock backend takes a file store, which MLflow now refuses, whatever the user has chosen.
    """

    failed = False

    def __init__(self, save_dir: str, record_id: str | None, **settings: Any) -> None:
        super().__init__(save_dir, **settings)
        self.record_id, self._settings = record_id, settings
        self._folder, self._is_new = Path(save_dir).absolute(), record_id is None
        self._is_running = False

    def _init_env(self) -> None:
        import mlflow

        self._mlflow: Any = mlflow
        settings = self._settings
        is_chosen = mlflow.is_tracking_uri_set() or mlflow.active_run()
        self._uri_before = mlflow.get_tracking_uri() if is_chosen else None
        uri, database = settings.get("tracking_uri") or self._uri_before, self._folder / "mlflow.db"
        if not uri:
            self._folder.mkdir(parents=True, exist_ok=True)
        mlflow.set_tracking_uri(uri or f"sqlite:///{database}")
        self.record_id = self._start_run()
        if not uri and not settings.get("artifact_location"):
            # MLflow stores an absolute path, and has no call to change it when the folder moves.
            with closing(sqlite3.connect(database)) as connection, connection:
                connection.execute(
                    "UPDATE runs SET artifact_uri = ? WHERE run_uuid = ?",
                    ((self._folder / "mlartifacts" / self.record_id).as_uri(), self.record_id),
                )

    def _start_run(self) -> str:
        mlflow, settings = self._mlflow, self._settings
        options: dict[str, Any] = dict(run_id=self.record_id)
        if self._is_new:
            name = settings.get("exp_name") or os.environ.get("MLFLOW_EXPERIMENT_NAME", _PROJECT)
            found = mlflow.get_experiment_by_name(name)
            options = dict(
                run_name=settings.get("run_name") or self._folder.parent.name,
                experiment_id=found.experiment_id
                if found
                else mlflow.create_experiment(name, settings.get("artifact_location")),
            )
        run = mlflow.start_run(tags=settings.get("tags"), nested=True, **options)
        self._is_running = True
        return run.info.run_id

    @force_init_env
    def add_config(self, config: Config, **_: Any) -> None:
        self.cfg = config
        if self._is_new:  # A run's parameters cannot change.
            values = config.to_dict()
            keys = self._settings.get("tracked_config_keys") or values
            params = flatten({key: values[key] for key in keys})
            self._mlflow.log_params(
                _with_valid_names(params | (self._settings.get("params") or {}))
            )

    def add_image(self, name: str, image: np.ndarray, step: int = 0, **_: Any) -> None:
        super().add_image(f"{name}_{step}.png", image)

    def add_scalars(self, scalar_dict: dict[str, Any], step: int = 0, *_: Any, **__: Any) -> None:
        super().add_scalars(_with_valid_names(scalar_dict), step)

    def close(self) -> None:
        if not hasattr(self, "_uri_before"):
            return
        try:
            if self._is_running and self._settings.get("artifact_suffix"):
                super().close()  # It uploads those files, and ends the run.
            elif self._is_running:
                self._mlflow.end_run("FAILED" if self.failed else "FINISHED")
        finally:
            self._mlflow.set_tracking_uri(self._uri_before)  # It holds for the whole process.


def _with_valid_names(values: dict[str, Any]) -> dict[str, Any]:
    """A class's name may be part of a score's, and MLflow takes few signs."""
    return {re.sub(r"[^\w./ -]", "_", name): value for name, value in values.items()}


REPLACEMENTS = {
    visualization.TensorboardVisBackend: TensorboardBackend,
    visualization.WandbVisBackend: WandbBackend,
    visualization.MLflowVisBackend: MLflowBackend,
}
