"""Real gloo processes. They share one launch, since starting Python costs more than training."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from data_builders import TASK_NAMES
from mmengine.registry import DATASETS
from probes import assert_same_weights

import shiftvit_mm
from shiftvit_mm.checkpoint.format import read_checkpoint
from shiftvit_mm.data import prepare_data
from shiftvit_mm.engine.loops.loader import TrainLoader
from shiftvit_mm.engine.loops.sampler import seed_everything
from shiftvit_mm.engine.resolve.plan import make_plan
from shiftvit_mm.models.build import build_model, library_scope
from shiftvit_mm.tasks import task_of
from shiftvit_mm.utils.config_files import load_config

TESTS = Path(__file__).parents[1]
SCRIPT = """
import json, sys, shiftvit_mm, torch
from shiftvit_mm.compat.cpu_sync_batch_norm import CpuSyncBatchNorm
from shiftvit_mm.engine.distributed import leave_group
torch.distributed.init_process_group("gloo")
for job in json.loads(sys.argv[1]):
    shiftvit_mm.train(**job, launcher="pytorch")

# The classifier's step once more, replayed from a recording and summed without DDP.
from unittest.mock import patch
from probes import record_tape
from shiftvit_mm.engine.loops import step, train_loop
replayed = next(job for job in json.loads(sys.argv[1]) if "classifier" in job["config"])
replayed["work_dir"] += "_replayed"
replayed["cfg_options"]["model.backbone.with_cp"] = False
with (
    patch.multiple(train_loop, recorder_for=lambda _: record_tape, _FEWEST_REPLAYS=1),
    patch.object(step, "_STEPS_BEFORE_RECORDING", 0),
    patch.object(step.TrainStep, "_backward", None),
):
    shiftvit_mm.train(**replayed, launcher="pytorch")

# The first process checks a dataset's files, and the second reads what it found.
from shiftvit_mm.data import file_cache, images
file_cache.FEWEST_FILES, opened, identify = 1, [], images._identify
images._identify = lambda file: opened.append(file.name) or identify(file)
try:
    shiftvit_mm.train(**job | dict(work_dir=job["work_dir"] + "2", iters=0), launcher="pytorch")
except shiftvit_mm.errors.UserError:  # For its length, once the data is checked.
    pass
assert bool(opened) == (torch.distributed.get_rank() == 0), opened

torch.manual_seed(0)
images, upstream = torch.randn(2, 5, 3, 2, 2).double() + 3
share = [slice(0, 2), slice(2, 5)][torch.distributed.get_rank()]
results = []
for norm, part in ((CpuSyncBatchNorm(3), share), (torch.nn.BatchNorm2d(3), slice(5))):
    x = images.clone().requires_grad_()
    y = torch.zeros_like(x)
    y[part] = norm.double()(x[part])
    y.backward(upstream)
    results.append((y[share], x.grad[share], norm.running_mean, norm.running_var))
torch.testing.assert_close(*results)
leave_group()
"""


def environment(**extra):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = str(probe.getsockname()[1])
    settings = dict(
        PYTHON=sys.executable,
        PYTHONPATH=os.pathsep.join(map(str, (TESTS, TESTS.parent))),
        PORT=port,
        OMP_NUM_THREADS="1",
    )
    return os.environ | settings | {"CUDA_VISIBLE_DEVICES": ""} | extra


@pytest.fixture(scope="module")
def jobs(shapes, quick_config, tmp_path_factory):
    """One SGD step of 4 micro-batches per task, and UperNet with its SyncBN, on two processes."""
    root = tmp_path_factory.mktemp("two_processes")
    options = {
        "model.backbone.frozen_stages": 1,
        "model.backbone.with_cp": True,
        "train_dataloader.batch_size": 2,
        "optim_wrapper.optimizer": dict(
            _delete_=True, type="SGD", lr=0.0, momentum=0.9, weight_decay=0
        ),
    }
    no_statistics = {
        f"model.{head}_head.norm_cfg": dict(type="GN", num_groups=2)
        for head in ("decode", "auxiliary")
    }
    variants = {task: (task, {}) for task in TASK_NAMES}
    variants |= {"segmentation": ("segmentation", no_statistics), "sync": ("segmentation", {})}
    jobs = {
        name: dict(
            config=str(quick_config(task)),
            data=str(shapes(task)),
            work_dir=str(root / name),
            iters=1,
            batch_size=8,
            amp=False,
            cfg_options=options | extra,
        )
        for name, (task, extra) in variants.items()
    }
    (root / "script.py").write_text(SCRIPT)
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"]
    command = [
        *torchrun,
        "--local-addr=127.0.0.1",
        root / "script.py",
        json.dumps([*jobs.values()]),
    ]
    env = environment(TORCH_HOME=str(root / "cache"))
    result = subprocess.run(command, env=env, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return jobs


def first_gradient(work_dir):
    """After one step, SGD's momentum is the gradient."""
    saved = read_checkpoint(Path(work_dir, "last.pth")).extras["training"]["optimizer"]
    return {name: state["momentum_buffer"] for name, state in saved["moments"].items()}


def mean_gradient_by_hand(job):
    cfg = load_config(job["config"], job["cfg_options"] | {"train_dataloader.num_workers": 0})
    with library_scope(cfg):
        prepare_data(cfg, task_of(cfg).data, Path(job["data"]), training=True)
        dataset = DATASETS.build(cfg.train_dataloader.dataset)
        plan = make_plan(cfg, len(dataset), 1, iters=1, batch_size=8)
        model = build_model(cfg).train()
    # The learning rate was 0, so the saved weights are the initial ones.
    model.load_state_dict(read_checkpoint(Path(job["work_dir"], "last.pth")).tensors)
    for draw, batch in TrainLoader(
        dataset, cfg.train_dataloader, plan, 0, torch.device("cpu")
    ).stream(0):
        seed_everything(draw.model_seed)
        losses = model(**model.data_preprocessor(batch, True), mode="loss")
        (model.parse_losses(losses)[0] / 4).backward()
    return {name: p.grad for name, p in model.named_parameters() if p.grad is not None}


def test_two_processes_and_accumulation_give_the_mean_gradient_and_the_same_scores(jobs, tmp_path):
    for task in TASK_NAMES:
        job = jobs[task]
        alone = shiftvit_mm.train(**job | {"work_dir": tmp_path / task})
        expected = mean_gradient_by_hand(job)
        assert not any(name.startswith("backbone.layers.0.") for name in expected)
        for work_dir in (job["work_dir"], alone.work_dir):
            torch.testing.assert_close(first_gradient(work_dir), expected)

    for name, job in jobs.items():
        folder = Path(job["work_dir"])
        scored = shiftvit_mm.test(
            folder / "config.py",
            folder / "last.pth",
            data=job["data"],
            work_dir=tmp_path / f"{name}_test",
        )
        assert scored.metrics == json.loads((folder / "metrics.json").read_text()), name
        # Five images on two processes: the sampler's sixth must not be counted.
        one, two = (json.loads((d / "report.json").read_text()) for d in (scored.work_dir, folder))
        assert (two["images"], two["confusion"]) == (5, one["confusion"]), name


def test_replayed_passes_give_the_gradient_of_ddp(jobs):
    eager = jobs["classification"]["work_dir"]
    torch.testing.assert_close(first_gradient(f"{eager}_replayed"), first_gradient(eager))


def test_two_nodes_resume_after_one_process_is_killed(shapes, quick_config, tmp_path):
    (tmp_path / "mine.py").write_text(
        f"_base_ = {str(quick_config('classification'))!r}\n"
        "custom_imports = dict(imports=['shiftvit_mm.engine.optimizer', 'probes'])\n"
        f"custom_hooks = [dict(type='KillOnce', step=3, marker={str(tmp_path / 'killed')!r})]\n"
        "default_hooks = dict(checkpoint=dict(interval=2))\n"
        "train_dataloader = dict(batch_size=2)\nmixed_precision = False"
    )
    data = shapes("classification")

    for rank in "01":  # The nodes share no current directory, and nothing can be made in one.
        (tmp_path / rank).mkdir()
        (tmp_path / rank / ".dist_test").touch()

    def launch():
        env = environment(NNODES="2")
        command = [TESTS.parent / "tools/dist_train.sh", tmp_path / "mine.py", "1", "--resume"]
        command += ["--data", data, "--work-dir", "run", "--iters=5", "--batch-size=4"]
        nodes = [
            subprocess.Popen(command, env=env | {"NODE_RANK": rank}, cwd=tmp_path / rank)
            for rank in "01"
        ]
        return [node.wait() == 0 for node in nodes]

    assert launch() == [False, False]
    assert launch() == [True, True]

    assert "last.pth at step 2" in (tmp_path / "0/run/train.log").read_text()
    assert not (tmp_path / "1/run").exists()
    shiftvit_mm.train(
        tmp_path / "mine.py", data=data, work_dir=tmp_path / "one", iters=5, batch_size=4
    )
    assert_same_weights(tmp_path / "0/run", tmp_path / "one", rtol=1.3e-6, atol=1e-5)


def launch(*arguments, options=()):
    command = [sys.executable, "-m", "shiftvit_mm", "launch", *options, "2", "train", *arguments]
    return subprocess.run(command, env=environment(), capture_output=True, text=True, timeout=200)


def test_a_launched_mistake_ends_without_a_traceback():
    result = launch("quick/clasifier")
    assert result.returncode == 1
    assert {line[:26] for line in result.stderr.splitlines()} == {"error: There is no config "}


def test_a_port_in_use_is_named():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = launch("quick/classifier", options=[f"--port={taken.getsockname()[1]}"])
    assert "Traceback" not in result.stderr
    assert result.stderr.endswith("Try another --port.\n")


def test_a_killed_process_is_named_and_nothing_warns(shapes, quick_config, tmp_path):
    (tmp_path / "mine.py").write_text(
        f"_base_ = {str(quick_config('classification'))!r}\n"
        "custom_imports = dict(imports=['shiftvit_mm.engine.optimizer', 'probes'])\n"
        f"custom_hooks = [dict(type='KillOnce', step=1, marker={str(tmp_path / 'killed')!r})]\n"
    )
    data = shapes("classification")
    result = launch(tmp_path / "mine.py", "--data", data, "--work-dir", tmp_path / "run")
    assert result.returncode == 1
    assert "was ended by SIGKILL" in result.stderr.splitlines()[-1]
    assert "Warning" not in result.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="reads the threads from /proc")
def test_no_gloo_thread_outlives_a_run_to_abort_the_exit(shapes, tmp_path):
    script = (
        "import gc, pathlib, sys, shiftvit_mm; gc.disable()\n"
        "shiftvit_mm.train('quick/classifier', data=sys.argv[1], iters=1, launcher='pytorch')\n"
        "print([p.read_text() for p in pathlib.Path('/proc/self/task').glob('*/comm')])"
    )
    env = environment(RANK="0", LOCAL_RANK="0", WORLD_SIZE="1", MASTER_ADDR="127.0.0.1")
    threads = subprocess.check_output(
        [sys.executable, "-c", script, shapes("classification")],
        env=env | {"MASTER_PORT": env["PORT"]},
        cwd=tmp_path,
        text=True,
        timeout=200,
    )
    assert "python" in threads
    assert "gloo" not in threads
