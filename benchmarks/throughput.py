"""Images per second of `train`, `test` and `predict`, beside the library's own commands.

Shift-T and our Swin-T run with their default settings. The peer is the library's Swin-T in its own
heads, tools and mixed precision, with the same recipe and batch. Its loader gets half of the cores
as workers, and all of them too if the device then waits for data. The better count is kept.

DATA holds coco/, ade20k/ or imagenet/ in the public layout, whole or in part: their photos are
repeated to make up the numbers. The weights are random. Each model has a process of its own, and
they take turns. Rounds after the first stop when --minutes have passed.

  python benchmarks/throughput.py det DATA
  python benchmarks/throughput.py seg DATA --cores 4
  python benchmarks/throughput.py cls DATA --rehearse

`loading` is the share of the time in which the device stood idle while the loop waited for a batch.
`card` is the share in which it ran a kernel, by nvidia-smi, and `host` is the rest. `waits` counts
the times in a step that the host waited for the device.
"""

import argparse
import os
import shutil
import subprocess
import time
from collections import defaultdict
from contextlib import ExitStack, contextmanager
from datetime import datetime
from functools import partial
from pathlib import Path
from statistics import mean, median
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import public_copies
import torch
from command_meter import ON_GPU, Commands

from shiftvit_mm.benchmark.isolation import isolated
from shiftvit_mm.benchmark.machine import describe_machine
from shiftvit_mm.benchmark.report import Report, run_and_save
from shiftvit_mm.benchmark.stock import with_stock_heads, with_stock_swin_t
from shiftvit_mm.benchmark.timing import Timing
from shiftvit_mm.benchmark.whole_models import FAMILIES, MODELS
from shiftvit_mm.data.parallel import usable_cores
from shiftvit_mm.ops.dispatch import select_device
from shiftvit_mm.tasks import task_named
from shiftvit_mm.utils.config import entries_in
from shiftvit_mm.utils.config_files import load_config

PEER = "stock"
ENDLESS = 1_000_000
STARVED = 0.02
FOLDER, ONE_PHOTO = "predict, a folder", "predict, one photo"
COLUMNS = {
    "images_per_second": ("images/s", "{:.1f}"),
    "spread": ("spread", "{:.0%}"),
    "speedup": ("speed-up", "{:.2f}x"),
    **{part: (part, "{:.0%}") for part in ("loading", "host", "card")},
    "waits": ("waits", "{:g}"),
    "workers": ("workers", "{}"),
    "runs": ("runs", "{}"),
}


class Table(NamedTuple):
    """`trained` has families and batches. The first family is also tested and asked to predict."""

    task: str
    dataset: str
    write: Any
    images: dict[str, int]
    trained: list[tuple[str, int]]
    quick: str


TABLES = {
    "det": Table(
        "detection",
        "coco",
        public_copies.write_coco,
        dict(train=2048, val=192, folder=96, alone=32),
        [("mask_rcnn", 16), ("mask_rcnn", 2), ("cascade", 16)],
        "quick/mask_rcnn",
    ),
    "seg": Table(
        "segmentation",
        "ade20k",
        public_copies.write_ade20k,
        dict(train=2048, val=750, folder=200, alone=32),
        [("upernet", 16), ("upernet", 2)],
        "quick/upernet",
    ),
    "cls": Table(
        "classification",
        "imagenet",
        public_copies.write_imagenet,
        dict(train=8192, val=12_800, folder=1024, alone=100),
        [("classifier", 128)],
        "quick/classifier",
    ),
}


class Bench:
    """One table's data, configs and processes."""

    def __init__(self, table, args, scratch, processes):
        self.table, self.args, self.scratch, self.processes = table, args, scratch, processes
        self.library, self.root = task_named(table.task).library, scratch / table.dataset
        counts = dict(train=32, val=6, folder=4, alone=2) if args.rehearse else table.images
        val = table.write(args.data / table.dataset, self.root, counts["train"], counts["val"])
        self.photos = {FOLDER: scratch / "folder", ONE_PHOTO: scratch / "alone"}
        for folder in self.photos.values():
            folder.mkdir()
            for photo in sorted(val.iterdir())[: counts[folder.name]]:
                shutil.copy(photo, folder)
        self.best_workers = {}

    def cases(self):
        """Each case's name, and a function from a model's name to one run's figures."""
        found = {
            f"{family} train, {batch} images": partial(self.train, family, batch)
            for family, batch in self.table.trained
        }
        family = self.table.trained[0][0]
        found[f"{family} test"] = partial(self.test, family)
        found |= {f"{family} {how}": partial(self.predict, family, how) for how in self.photos}
        return {name: run for name, run in found.items() if any(w in name for w in self.args.only)}

    def config(self, family, model, batch=2, workers=0):
        if self.args.rehearse:
            name = self.table.quick + "_swin" * (model == "swin_t")
        else:
            name = FAMILIES[family].config.format("swin_t" if model == PEER else model)
        if model != PEER:
            return name
        cfg = load_config(name)
        cfg = with_stock_heads(cfg) if self.args.rehearse else with_stock_swin_t(cfg)
        cfg.model.backbone.init_cfg, cfg.custom_imports = None, None
        cfg.optim_wrapper.optimizer.lr, cfg.param_scheduler = 1e-6, []
        cfg.optim_wrapper.pop("constructor", None)
        cfg.optim_wrapper.get("paramwise_cfg", {}).pop("position_decay_mult", None)
        cfg.train_cfg = dict(by_epoch=False, max_iters=ENDLESS, val_interval=ENDLESS)
        cfg.test_cfg, cfg.log_processor = dict(fp16=ON_GPU), dict(by_epoch=False)
        cfg.train_dataloader.batch_size = batch
        cfg.train_dataloader.sampler = dict(type="InfiniteSampler")
        for loader in (cfg.train_dataloader, cfg.val_dataloader, cfg.test_dataloader):
            loader.update(num_workers=workers, persistent_workers=False)
            loader.dataset.data_root = str(self.root)
        for metric in entries_in([cfg.val_evaluator, cfg.test_evaluator]):
            if "ann_file" in metric:
                metric["ann_file"] = str(self.root / cfg.test_dataloader.dataset.ann_file)
        for entry in entries_in(cfg.get("data_preprocessor")):
            entry.pop("type", None)
        cfg.dump(self.scratch / "stock.py")
        return self.scratch / "stock.py"

    def weights(self, family, model):
        if not (path := self.scratch / f"{model}.pth").exists():
            self.processes[model]("write_weights", self.config(family, model), path)
        return path

    def train(self, family, batch, model):
        batch = min(batch, 4) if self.args.rehearse else batch
        if model == PEER:
            return self.run_peer("train", family, batch, *["--amp"] * ON_GPU)
        flags = ["--pretrained", "none", "--iters", ENDLESS, "--batch-size", batch]
        command = ["train", self.config(family, model), "--data", self.root, *flags]
        return self.run(model, command, batch)

    def test(self, family, model):
        weights = self.weights(family, model)
        if model == PEER:
            return self.run_peer("test", family, 2, weights)
        return self.run(
            model, ["test", self.config(family, model), weights, "--data", self.root], 0
        )

    def predict(self, family, how, model):
        files = self.weights(family, model), self.photos[how]
        arguments = self.table.task, model == PEER, self.config(family, model), *files
        return self.measure(model, "predict", *arguments, how == ONE_PHOTO)

    def run_peer(self, tool, family, batch, *arguments):
        def run_with(workers):
            config = self.config(family, PEER, batch, workers)
            return self.run(PEER, ["run", f"{self.library}::{tool}.py", config, *arguments], batch)

        key, cores = (tool, family, batch), usable_cores()
        runs = [run_with(self.best_workers.get(key, max(1, cores // 2)))]
        if key not in self.best_workers and runs[0]["loading"] > STARVED:
            runs.append(run_with(cores))
        best = min(runs, key=lambda run: run["seconds"] / run["images"])
        self.best_workers[key] = best["workers"]
        return best

    def run(self, model, command, batch):
        window = (0, 2) if self.args.rehearse else (self.args.seconds, 5)
        return self.measure(model, "run", command, batch, *window)

    def measure(self, model, *call):
        with utilization() as samples:
            run = self.processes[model](*call)
        # A sample covers the moments before it.
        since, until = run.pop("span")
        busy = [share for moment, share in samples if (3 * since + until) / 4 < moment < until]
        run["card"] = mean(busy) if busy else None
        if run["loading"] is not None and (busy or not ON_GPU):
            run["host"] = max(0, 1 - run["loading"] - (run["card"] or 0))
        return run


@contextmanager
def utilization():
    """Fills a list with times and the GPU's busy share. A profiler would slow the launches."""
    samples = []
    if not (ON_GPU and shutil.which("nvidia-smi")):
        yield samples
        return
    query = ["--query-gpu=timestamp,utilization.gpu", "--format=csv,noheader,nounits"]
    card = f"--id=GPU-{torch.cuda.get_device_properties(0).uuid}"
    command = ["nvidia-smi", card, *query, "--loop-ms=100"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as sampler:
        try:
            yield samples
        finally:
            sampler.terminate()
        for stamp, _, percent in (line.strip().partition(", ") for line in sampler.stdout):
            if percent.isdigit():
                moment = datetime.strptime(stamp, "%Y/%m/%d %H:%M:%S.%f").timestamp()
                samples.append((moment, int(percent) / 100))


def rows_of(runs):
    """`ms` is the time for each image."""
    timings = {
        key: Timing([r["seconds"] / r["images"] for r in found]) for key, found in runs.items()
    }
    rows = []
    for (case, model), timing in timings.items():
        row = timing.row(case, model) | dict(images_per_second=1 / timing.median)
        if peer := timings.get((case, PEER)):
            row["speedup"] = peer.median / timing.median
        for name in ("loading", "host", "card", "waits", "workers"):
            values = [run[name] for run in runs[case, model] if run.get(name) is not None]
            row[name] = (values[0] if name == "workers" else median(values)) if values else None
        rows.append(row | dict(runs=len(timing.seconds)))
    return rows


def benchmark(args, failures):
    deadline, runs = time.monotonic() + 60 * args.minutes, defaultdict(list)
    with TemporaryDirectory() as scratch, ExitStack() as stack:
        processes = {model: stack.enter_context(isolated(Commands)) for model in args.models}
        cases = Bench(TABLES[args.table], args, Path(scratch), processes).cases()
        for number, case in ((n, case) for n in range(args.rounds) for case in cases):
            if number and time.monotonic() > deadline:
                break
            for model in args.models if number == 0 else [m for c, m in runs if c == case]:
                try:
                    run = cases[case](model)
                except Exception as error:  # The other rows are still worth having.
                    failures.append(f"{case}, {model}: {error.__cause__ or error}")
                    print(failures[-1], flush=True)
                    continue
                runs[case, model].append(run)
                speed = f"{run['images'] / run['seconds']:.1f} images/s"
                print(f"{case}, {model}: {speed}", *run.get("notes", ()), sep="\n  ", flush=True)
    if not runs:
        raise SystemExit("Nothing was measured.")
    machine = f"{describe_machine(select_device())}, {usable_cores()} cores"
    return Report("A rehearsal: " * args.rehearse + machine, rows_of(runs), COLUMNS)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("table", choices=TABLES)
    add("data", type=Path, metavar="DATA")
    add("--cores", type=int, help="use only this many")
    add("--only", nargs="+", default=[""], help="the cases whose names contain one of these")
    add("--models", nargs="+", choices=MODELS, default=MODELS)
    add("--rounds", type=int, default=3)
    add("--minutes", type=float, default=6)
    add("--seconds", type=float, default=4, help="how long each training run is timed")
    add("--rehearse", action="store_true", help="the quick configs on a few photos")
    add("--out", type=Path, help="for the results (default: new, in work_dirs/)")
    args, failures = parser.parse_args(), []
    if args.cores:
        if not 0 < args.cores <= usable_cores():
            parser.error(f"--cores must be from 1 to {usable_cores()}")
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: args.cores])
        os.environ["OMP_NUM_THREADS"] = str(args.cores)
    run_and_save(partial(benchmark, args, failures), args.out, False, f"throughput_{args.table}")
    raise SystemExit(f"{len(failures)} run(s) failed, as told above." if failures else 0)
