"""A work dir's checkpoints: `last.pth` and the few before it. `TrainState` writes `best.pth`."""

from pathlib import Path
from typing import Any

from ...checkpoint.format import Checkpoint, DamagedCheckpointError, read_checkpoint
from ...checkpoint.writing import write_checkpoint
from ...errors import UserError
from ...utils.console import say


class CheckpointStore:
    def __init__(self, work_dir: Path, keep: int = 3) -> None:
        self.last = work_dir / "last.pth"
        self.best = work_dir / "best.pth"
        self._earlier = work_dir / "checkpoints"
        self._keep = keep
        self._step_in_last: int | None = None

    def save(self, content: dict[str, Any]) -> None:
        write_checkpoint(self.last, content, before_replacing=self._set_last_aside)
        self._step_in_last = content["meta"]["step"]
        if self._keep > 0:
            for path in self.newest_first()[self._keep :]:
                path.unlink()

    def newest_first(self) -> list[Path]:
        earlier = sorted(self._earlier.glob("step_*.pth"), reverse=True)
        return [self.last, *earlier] if self.last.exists() else earlier

    def latest_valid(self) -> tuple[Path, Checkpoint] | None:
        """The newest checkpoint that can be read. Damaged ones are named and passed over."""
        for path in self.newest_first():
            try:
                checkpoint = read_checkpoint(path)
            except DamagedCheckpointError:
                say(f"{path} is cut short or damaged, so it is passed over.")
                continue
            require_resumable(path, checkpoint)
            if path == self.last:
                self._step_in_last = checkpoint.meta["step"]
            return path, checkpoint
        if damaged := self.newest_first():
            raise UserError(
                f"No checkpoint in {self.last.parent} can be read, and a new run would overwrite "
                f"{damaged[0]}. Restore it, or pass another --work-dir."
            )
        return None

    def _set_last_aside(self) -> None:
        if self._step_in_last is not None:
            self._earlier.mkdir(exist_ok=True)
            self.last.replace(self._earlier / f"step_{self._step_in_last:08d}.pth")


def require_resumable(path: Path, checkpoint: Checkpoint) -> None:
    if "training" not in checkpoint.extras:
        raise UserError(
            f"{path} holds no training state of ours to resume. Resume from a last.pth, or start a "
            "new run from these weights with --pretrained."
        )
