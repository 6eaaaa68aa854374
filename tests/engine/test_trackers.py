"""The trackers' real libraries, writing to local files."""

import json
import os
import struct
import sys
from typing import ClassVar

import numpy as np
import pytest
from matplotlib.figure import Figure
from mmengine.registry import VISBACKENDS
from mmengine.visualization import BaseVisBackend

import shiftvit_mm
from shiftvit_mm.engine.logs import tracker
from shiftvit_mm.engine.logs.rows import Row
from shiftvit_mm.errors import UserError

EVERY_SECOND_STEP = {"train_cfg.val_interval": 2, "default_hooks.checkpoint.interval": 2}
SCORE = "accuracy/top1"


@pytest.fixture(autouse=True)
def offline(monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.startswith(("WANDB_", "MLFLOW_"))]:
        monkeypatch.delenv(name)
    settings = dict(WANDB_MODE="offline", WANDB_ERROR_REPORTING="false", WANDB_CONSOLE="off")
    settings |= {f"WANDB_{kind}_DIR": str(tmp_path / kind) for kind in ("CACHE", "CONFIG", "DATA")}
    for name, value in (settings | dict(MLFLOW_DISABLE_TELEMETRY="true")).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(Figure, "savefig", lambda _, path, **options: path.touch())  # For speed.
    (tmp_path / "cwd").mkdir()
    monkeypatch.chdir(tmp_path / "cwd")
    yield
    if wandb := sys.modules.get("wandb"):
        wandb.teardown()


class CrashError(Exception):
    pass


def crash_after(step):
    def crash(runner, model):
        if runner.iter == step:
            raise CrashError

    return crash


# Each reader returns every record's (step, value) pairs under a key, as they were written.


def read_tensorboard(folder, key):
    from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader

    records = {}
    for path in sorted(folder.rglob("events.*"), key=lambda path: path.stat().st_mtime_ns):
        for event in LegacyEventFileLoader(str(path)).Load():
            points = [(event.step, v.simple_value) for v in event.summary.value if v.tag == key]
            records.setdefault(path.parent, []).extend(points)
    return records


def wandb_messages(path):
    """The file is a LevelDB log: blocks of fragments, of which kinds 1 and 4 end a message."""
    from wandb.proto.wandb_internal_pb2 import Record

    content, at, message = path.read_bytes(), 7, b""
    while at + 7 <= len(content):
        if (left := -at % 32768) and left < 7:
            at += left
        _, size, kind = struct.unpack_from("<IHB", content, at)
        message, at = message + content[at + 7 : at + 7 + size], at + 7 + size
        if kind in (1, 4):
            yield Record.FromString(message)
            message = b""


def read_wandb(folder, key):
    records = {}
    for path in sorted(folder.rglob("run-*.wandb"), key=lambda path: path.stat().st_mtime_ns):
        for message in wandb_messages(path):
            assert not message.HasField("artifact")
            row = {i.key or i.nested_key[0]: json.loads(i.value_json) for i in message.history.item}
            if key in row:
                records.setdefault(path.name, []).append((row["step"], row[key]))
    return records


def mlflow_runs(database):
    import mlflow

    client = mlflow.MlflowClient(f"sqlite:///{database}")
    return client, client.search_runs([e.experiment_id for e in client.search_experiments()])


def read_mlflow(folder, key):
    client, runs = mlflow_runs(folder / "vis_data/mlflow.db")
    histories = {run.info.run_id: client.get_metric_history(run.info.run_id, key) for run in runs}
    return {name: [(m.step, m.value) for m in points] for name, points in histories.items()}


READERS = dict(tensorboard=read_tensorboard, wandb=read_wandb, mlflow=read_mlflow)


@pytest.mark.parametrize("name", READERS)
def test_a_crashed_moved_and_resumed_run_is_one_record(name, run, tmp_path, capsys):
    pytest.importorskip(name)
    (tmp_path / "cwd/private.py").write_text("TOKEN = 1")
    with pytest.raises(CrashError):  # Step 3 is logged, and lost.
        run(each_step=crash_after(3), options=EVERY_SECOND_STEP, tracker=name)
    folder = (tmp_path / "run").rename(tmp_path / "moved")

    run(name="moved", options=EVERY_SECOND_STEP, tracker=name, resume=True)

    assert "failed" not in capsys.readouterr().err
    history = json.loads((folder / "history.json").read_text())
    for key, part, steps in ("loss", "training", [1, 2, 3, 4, 5]), (SCORE, "validation", [2, 4, 5]):
        [points] = READERS[name](folder, key).values()
        assert [step for step, _ in points] == steps
        assert [value for _, value in points] == pytest.approx([r[key] for r in history[part]])
    lines = (folder / "scalars.json").read_text().splitlines()
    assert [json.loads(line)["step"] for line in lines] == [1, 2, 2, 3, 4, 4, 5, 5]
    assert not (tmp_path / "run").exists()
    assert [path.name for path in (tmp_path / "cwd").iterdir()] == ["private.py"]
    assert not [*folder.glob("vis_data/**/*.pth"), *folder.glob("vis_data/**/private.py")]


@pytest.mark.parametrize("kept", [0, 1])
def test_wandb_gets_again_what_a_kill_has_lost(kept, tmp_path):
    pytest.importorskip("wandb")

    def start(steps):
        log = tracker.Tracker("wandb", dict(type="WandbVisBackend"), tmp_path)
        log.start()
        for step in range(1, steps + 1):
            log.add(Row(step, False, {"loss": step}))
        return log

    start(1).finish(failed=True)
    before = set(tmp_path.rglob("*.wandb"))
    start(3).experiment.finish()  # As with a kill, the tracker itself never finishes.
    if not kept:
        [file] = set(tmp_path.rglob("*.wandb")) - before
        file.write_bytes(b"")
    start(4).finish(failed=False)

    assert list(read_wandb(tmp_path, "loss").values()) == [[(1, 1), (2, 2), (3, 3), (4, 4)]]


def test_a_new_start_is_a_new_record_and_a_late_tracker_gets_the_past(run, tmp_path):
    pytest.importorskip("tensorboard")
    with pytest.raises(CrashError):  # Before any checkpoint.
        run(each_step=crash_after(1), options=EVERY_SECOND_STEP, tracker="tensorboard")
    folder = run(iters=2).work_dir
    run(iters=3, tracker="tensorboard", resume=True)
    second = shiftvit_mm.train(folder / "config.py", work_dir=tmp_path / "second", iters=1).work_dir

    records = [
        *read_tensorboard(folder, "loss").values(),
        *read_tensorboard(second, "loss").values(),
    ]
    assert [[step for step, _ in points] for points in records] == [[1], [1, 2, 3], [1]]


def test_a_configs_mlflow_backend_keeps_its_settings_and_serves_hooks(run, tmp_path, capsys):
    mlflow = pytest.importorskip("mlflow")
    backend = dict(type="MLflowVisBackend", run_name="mine", artifact_suffix="metrics.json")

    def log(runner, model):
        runner.visualizer.get_backend("MLflowVisBackend").experiment.set_tag("seen", "yes")
        runner.visualizer.add_scalars({"AP/cat (big)": 1}, step=1)
        runner.visualizer.add_image("picture", np.zeros((4, 4, 3), np.uint8), step=1)

    folder = run(iters=1, each_step=log, options={"visualizer.vis_backends": [backend]}).work_dir

    assert "failed" not in capsys.readouterr().err
    _, [record] = mlflow_runs(folder / "vis_data/mlflow.db")
    assert (record.info.run_name, record.info.status) == ("mine", "FINISHED")
    assert record.data.tags["seen"] == "yes"
    assert record.data.metrics["AP/cat _big_"] == 1
    assert record.data.params["train_cfg.max_iters"] == "1"
    files = {path.name for path in folder.glob("vis_data/mlartifacts/*/*")}
    assert files == {"metrics.json", "picture_1.png"}
    assert not mlflow.is_tracking_uri_set()


@VISBACKENDS.register_module()
class Breaks(BaseVisBackend):
    """Fails from its first call of `method` on."""

    experiment = None
    steps: ClassVar = {}

    def __init__(self, save_dir, method=None):
        super().__init__(save_dir)
        self.method, self.is_broken, self.steps[method] = method, False, []

    def _init_env(self):
        pass

    def fail_in(self, method):
        self.is_broken |= method == self.method
        if self.is_broken:
            raise ConnectionError("no answer")

    def add_config(self, config):
        self.fail_in("add_config")

    def add_scalars(self, scalar_dict, step=0):
        self.fail_in("add_scalars")
        self.steps[self.method].append(step)

    def close(self):
        self.fail_in("close")


def test_a_failing_tracker_is_reported_once_and_stops_nothing(run, capsys):
    methods = ["add_config", "add_scalars", "close"]
    backends = [dict(type="Breaks", name=f"in_{method}", method=method) for method in methods]

    result = run(iters=2, options={"visualizer.vis_backends": [*backends, dict(type="Breaks")]})

    console = capsys.readouterr().err
    assert [console.count(f"in_{method} failed (ConnectionError") for method in methods] == [1] * 3
    assert SCORE in result.metrics
    assert Breaks.steps[None] == [1, 2, 2]


def test_only_the_first_process_logs(tmp_path, monkeypatch):
    monkeypatch.setattr(tracker, "is_main_process", lambda: False)
    other = tracker.Tracker("other", dict(type="Breaks"), tmp_path)
    other.add(Row(1, False, {"loss": 1}))
    other.finish(failed=False)
    assert Breaks.steps[None] == []
    assert not (tmp_path / "vis_data").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (dict(tracker="wandb"), "pip install wandb"),
        (
            dict(options={"visualizer.vis_backends": [dict(type="WandbVisBackend")]}),
            "install wandb",
        ),
        (dict(tracker="wand"), "Choose from tensorboard, wandb, mlflow"),
    ],
)
def test_a_missing_tracker_is_named_before_the_data_is_read(arguments, message, run, monkeypatch):
    monkeypatch.setitem(sys.modules, "wandb", None)
    with pytest.raises(UserError, match=message):
        run(data="nowhere", **arguments)
