"""Which run a dataset belongs to, and whether that run can go on with it."""

from contextlib import suppress
from pathlib import Path

from mmengine.dist import all_gather_object

from ...checkpoint.format import Checkpoint, read_checkpoint
from ...data import PreparedData
from ...data.fingerprint import Fingerprint
from ...data.text import clean_name
from ...errors import UserError
from ...utils.console import say
from ...utils.outputs import RUN_MARK, read_record

_NEW_RUN = "Pass another --work-dir, and --pretrained to start from its weights."


def is_run_on(folder: Path, data: PreparedData) -> bool:
    """Whether a run's data is `data`: the same wherever it lies, or edited where it lay."""
    new, mark = data.fingerprint, read_record(folder / RUN_MARK)
    if not mark:  # Format 1 has only its report to go by.
        old = read_record(folder / "data.json")
        has_moved = not Path(old.get("root", "")).exists()
        is_alike = old.get("counts") == data.report.get("counts")
        return old.get("root") in (None, data.report.get("root")) or (has_moved and is_alike)
    if mark.get("data") == new.digest:
        return True
    if mark.get("folder") != new.folder:
        return False
    with suppress(UserError):  # Without a readable last.pth, resuming says what is wrong.
        old_data = Fingerprint.from_meta(read_checkpoint(folder / "last.pth").meta)
        return not (old_data and old_data.why_not_continued_by(new, keeps_split=True))
    return True


def check_resumed_data(checkpoint: Checkpoint, data: PreparedData) -> None:
    """Refuse other data than the run's, and list what has been edited in it."""
    if earlier := Fingerprint.from_meta(checkpoint.meta):
        if reason := earlier.why_not_continued_by(data.fingerprint):
            raise UserError(
                f"The run cannot resume on this data: {reason}. Pass another --work-dir."
            )
        if changes := data.describe_changes(earlier):
            say("\n  ".join(["The data has changed, and the run goes on with it:", *changes]))
        return
    held_out = data.corpus.held_out_digest if data.corpus and data.corpus.held_out else None
    if held_out != next(iter(checkpoint.held_out or ()), None):
        raise UserError(f"The run had other held-out images, so it cannot resume here. {_NEW_RUN}")


def mention_seen_images(initial: Checkpoint, data: PreparedData) -> None:
    """Initial weights of ours know whether they have met this run's validation images."""
    earlier = Fingerprint.from_meta(initial.meta)
    if earlier and (seen := earlier.was_trained_on(data.fingerprint.val["image"]).sum()):
        note = (
            f"The initial weights were trained on {seen:,} of the validation images, which "
            "flatters the score."
        )
        data.report.setdefault("notes", []).append(note)
        say(note)


def require_same_data(data: PreparedData) -> None:
    """Every process must have found the same images, labels and split."""
    if len(set(all_gather_object((data.fingerprint.digest, data.fingerprint.val_digest)))) > 1:
        raise UserError(
            "The processes found different data. Check that every machine has the same images and "
            "labels, and can read them all."
        )


def check_resumed_classes(checkpoint: Checkpoint, data: PreparedData) -> None:
    if list(map(clean_name, checkpoint.classes or ())) != list(map(clean_name, data.classes)):
        raise UserError(f"The run had other classes, so it cannot resume on this data. {_NEW_RUN}")


def check_resumed_step(checkpoint: Checkpoint, steps: int) -> None:
    if checkpoint.meta["step"] > steps:
        raise UserError(
            f"The run is at step {checkpoint.meta['step']}, past this recipe's {steps}. "
            "Resume with the flags that it was started with."
        )
