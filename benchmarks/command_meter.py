"""Run a real command in this process, and time its loop from outside.

Our loops and the libraries' call the same hooks and take their batches from the same iterator,
so one meter serves both. It registers no hook of its own, which would rule out a CUDA graph.
"""

import gc
import io
import time
import warnings
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout, suppress
from functools import partial
from importlib import import_module
from tempfile import TemporaryDirectory
from unittest.mock import patch

import torch
from commands import STOCK
from mmengine.runner import Runner
from torch.utils.data.dataloader import _BaseDataLoaderIter

import shiftvit_mm
from shiftvit_mm.apis.predict import predict
from shiftvit_mm.benchmark.timing import clock, time_once
from shiftvit_mm.cli import main
from shiftvit_mm.engine.loops.graphs import waits_treated_as
from shiftvit_mm.models.build import build_model
from shiftvit_mm.ops.dispatch import autocast, inference_dtype, select_device
from shiftvit_mm.tasks import task_named, task_of
from shiftvit_mm.utils.config_files import load_config

ON_GPU = torch.cuda.is_available()
COUNTED_STEPS = 2
# The library's inferencer, and the arguments with which it writes its results.
INFERENCERS = {
    "detection": ("DetInferencer", lambda out: dict(out_dir=out, no_save_pred=False)),
    "segmentation": ("MMSegInferencer", lambda out: dict(out_dir=out)),
    "classification": ("ImageClassificationInferencer", lambda out: dict(batch_size=16)),
}


class Measured(BaseException):
    """Ends a training run that has been timed."""


class Window:
    """A stretch of time, and how much of it the device had nothing to do but wait for a batch."""

    def __init__(self):
        self.began, self.since, self.marks = clock(), time.time(), []

    def mark(self):
        """On a GPU the time at which its queue gets here: a wait behind queued work is free."""
        self.marks.append(torch.cuda.Event(enable_timing=True) if ON_GPU else time.perf_counter())
        if ON_GPU:
            self.marks[-1].record()

    def close(self, images):
        seconds, pairs = clock() - self.began, zip(self.marks[::2], self.marks[1::2], strict=True)
        idle = sum(a.elapsed_time(b) / 1e3 if ON_GPU else b - a for a, b in pairs)
        span = self.since, time.time()
        return dict(images=images, seconds=seconds, loading=idle / seconds, span=span)


class LoopMeter:
    """Follows a run's hooks. `result` is there once it has scored, or trained for long enough."""

    def __init__(self, batch, seconds, least_steps):
        self.batch, self.seconds, self.least_steps = batch, seconds, least_steps
        self.window, self.result, self.script = None, None, self.follow_training()
        next(self.script)

    def on_hook(self, runner, name):
        if name == "after_train_iter":
            self.script.send(runner)
        elif name in ("before_val", "before_test"):
            self.window = Window()
        elif name in ("after_val", "after_test"):
            loader = getattr(runner, f"{name.removeprefix('after_')}_dataloader")
            self.result = self.window.close(len(loader.dataset))
            self.result |= dict(workers=loader.num_workers)

    def follow_training(self):
        """Resumed after each step."""
        for _ in range(self.least_steps):  # Kernels are compiled and tuned, and a graph recorded.
            runner = yield
        workers, began = runner.train_dataloader.num_workers, clock()
        for _ in range(
            2 * workers
        ):  # The batches that piled up meanwhile would hide a slow loader.
            if time.perf_counter() - began < self.seconds:
                yield
        self.window, steps, spent = Window(), 0, 0
        # Workers deliver in turn, so a fair window has as many steps from each.
        while (
            steps < self.least_steps
            or spent < self.seconds
            or (steps % max(workers, 1) and spent < 2 * self.seconds)
        ):
            yield
            steps, spent = steps + 1, time.perf_counter() - self.window.began
        self.result, self.window = self.window.close(steps * self.batch), None
        self.result |= dict(workers=workers)
        if ON_GPU:
            with listed_waits() as waits:
                for _ in range(COUNTED_STEPS):
                    yield
            self.result |= dict(waits=len(waits) / COUNTED_STEPS)
        raise Measured

    @contextmanager
    def attached(self):
        call_hook, fetch = Runner.call_hook, _BaseDataLoaderIter.__next__

        def watched_hook(runner, name, **arguments):
            call_hook(runner, name, **arguments)
            self.on_hook(runner, name)

        def watched_fetch(iterator):
            with ExitStack() as stack:
                if self.window:
                    self.window.mark()
                    stack.callback(self.window.mark)
                return fetch(iterator)

        with (
            patch.object(Runner, "call_hook", watched_hook),
            patch.object(_BaseDataLoaderIter, "__next__", watched_fetch),
            suppress(Measured),
        ):
            yield


@contextmanager
def listed_waits():
    """Fills a list with the operators that waited for the GPU, and the waits for an event."""
    waits, wait = [], torch.cuda.Event.synchronize
    with (
        patch.object(torch.cuda.Event, "synchronize", lambda e: waits.append(e) or wait(e)),
        waits_treated_as("warn"),
        warnings.catch_warnings(record=True) as caught,
    ):
        warnings.simplefilter("always")
        yield waits
    waits += [each for each in caught if "synchronizing" in str(each.message)]


@contextmanager
def clean_run():
    """Gives a work dir. A run leaves neither memory nor a setting to the next, nor any output."""
    torch.backends.cudnn.benchmark, output = False, io.StringIO()
    try:
        with TemporaryDirectory() as folder, redirect_stdout(output), redirect_stderr(output):
            yield folder, output
    finally:
        gc.collect()
        torch.cuda.empty_cache()


class Commands:
    """One model's process. It lives on, so that its imports and kernels serve every run."""

    def write_weights(self, config, path):
        """Random weights, under which a detector finds its 100 objects in every photo."""
        cfg = load_config(config, {"model.backbone.init_cfg": None})
        with clean_run():
            torch.manual_seed(0)
            model = build_model(cfg)
            model.init_weights()
            task_of(cfg).workload.fix_work(model)
        torch.save(dict(state_dict=dict(model.state_dict()), meta={}), path)

    def run(self, arguments, *settings):
        meter = LoopMeter(*settings)
        with clean_run() as (folder, output), meter.attached():
            main([*map(str, arguments), "--work-dir", folder])
        if meter.result is None:
            raise RuntimeError(output.getvalue().strip()[-500:])
        notes = [line for line in output.getvalue().splitlines() if "slower" in line]
        return meter.result | dict(notes=notes)

    def predict(self, task, is_stock, config, weights, photos, one_by_one):
        """The model is loaded and warm. Results are written, and nothing is drawn."""
        files, device = sorted(map(str, photos.iterdir())), select_device()
        with clean_run() as (folder, _), ExitStack() as stack:
            if is_stock:
                stack.enter_context(autocast(device, inference_dtype(device, None)))
                one, many = stock_calls(task, str(config), str(weights), files, folder)
            else:
                one = shiftvit_mm.load(weights, config=config)
                many = partial(predict, one, photos, folder, overlays=False)
            for file in files[:3]:
                one(file)
            window = Window()
            if one_by_one:
                for file in files:
                    time_once(partial(one, file))
            else:
                many()
            return window.close(len(files)) | dict(loading=None)


def stock_calls(task, config, weights, files, out):
    """The library's call for one photo, and its call for all of `files`."""
    apis, (name, options) = import_module(f"{task_named(task).library}.apis"), INFERENCERS[task]
    inferencer = getattr(apis, name)(config, weights, device=str(select_device()))
    inferencer.visualize = lambda *_, **__: None
    infer = STOCK[task][2]
    inferencer.model.cfg = getattr(inferencer, "cfg", None)
    one = partial(getattr(apis, infer), inferencer.model) if infer else inferencer
    return one, partial(inferencer, files, **options(out))
