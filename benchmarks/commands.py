"""Time the commands and the Python API beside the task library's own, on small and large inputs.

Both sides run the same backbone and weights, so the ratios are those of everything around it.

  shiftvit-mm demo --task det --work-dir demo_det
  python benchmarks/commands.py demo_det
"""

import argparse
import subprocess
import sys
from functools import partial
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2

import shiftvit_mm
from shiftvit_mm.benchmark.stock import with_stock_heads
from shiftvit_mm.benchmark.timing import interleave, time_once
from shiftvit_mm.data.listing import list_images
from shiftvit_mm.tasks import task_named
from shiftvit_mm.utils.config import set_num_classes
from shiftvit_mm.utils.config_files import load_config

# The demo's config, and the library's functions to load a model and to run it.
STOCK = {
    "detection": ("mask_rcnn_shapes", "init_detector", "inference_detector"),
    "segmentation": ("upernet", "init_model", "inference_model"),
    "classification": ("classifier", "init_model", None),
}
INFERENCERS = {
    "detection": "DetInferencer(config, weights)(photos, out_dir=out, no_save_pred=False)",
    "segmentation": "MMSegInferencer(config, weights)(photos, out_dir=out)",
    "classification": "ImageClassificationInferencer(config, weights)"
    "(photos, batch_size=16, show_dir=out)",
}


def stock_dataset(task, root, split, classes):
    if task == "classification":
        return dict(type="CustomDataset", data_prefix=f"{root}/{split}")
    common = dict(data_root=str(root), metainfo=dict(classes=classes))
    if task == "detection":
        files = dict(ann_file=f"annotations/instances_{split}.json", data_prefix=dict(img=split))
        return dict(type="CocoDataset", **files, **common)
    folders = dict(img_path=f"images/{split}", seg_map_path=f"masks/{split}")
    return dict(type="BaseSegDataset", data_prefix=folders, **common)


def write_stock_config(task, root, classes, steps):
    cfg = with_stock_heads(load_config(f"quick/{STOCK[task][0]}"))
    set_num_classes(cfg, len(classes))
    for name, split in dict(train="train", val="val", test="val").items():
        loader = cfg[f"{name}_dataloader"]
        pipeline = [
            {key: value for key, value in step.items() if key != "reduce_zero_label"}
            for step in loader["dataset"]["pipeline"]
        ]
        dataset = stock_dataset(task, root, split, classes) | dict(pipeline=pipeline)
        changes = dict(dataset=dataset, num_workers=0, persistent_workers=False)
        cfg[f"{name}_dataloader"] = {**loader, **changes}
    for metric in (cfg.val_evaluator, cfg.test_evaluator):
        if task == "detection":
            metric.ann_file = f"{root}/annotations/instances_val.json"
        if task == "classification":
            metric.topk = (1,)
    cfg.train_cfg.update(max_iters=steps, val_interval=steps)
    cfg.train_dataloader.sampler = dict(type="InfiniteSampler")
    cfg.param_scheduler = []
    cfg.dump(root / "stock.py")
    return root / "stock.py"


def process(*arguments):
    """The seconds that a new Python takes, in a folder of its own."""
    with TemporaryDirectory() as folder:
        command = [sys.executable, *map(str, arguments)]
        run = partial(subprocess.run, command, cwd=folder, capture_output=True, text=True)
        results = []
        seconds = time_once(lambda: results.append(run()))
    assert results[0].returncode == 0, results[0].stderr[-3000:]
    return seconds


def command(*arguments):
    return partial(process, "-m", "shiftvit_mm", *arguments)


def cases(run, scratch):
    """Yield a name, our timer and the library's."""
    weights, ours = run / "last.pth", shiftvit_mm.load(run / "last.pth")
    task, classes = ours.task, ours.classes.names
    quick, library = f"quick/{STOCK[task][0]}", task_named(task).library
    for steps, images in (2, 8), (100, 500):
        root = scratch / str(images)
        task_named(task).demo.write_shapes(root, train=64, val=images, seed=1)
        stock = write_stock_config(task, root, classes, steps)
        yield (
            f"test, {images} images",
            command("test", quick, weights, "--data", root),
            command("run", f"{library}::test.py", stock, weights),
        )
        root = scratch / f"train{steps}"
        task_named(task).demo.write_shapes(root, train=4 * steps + 64, val=8, seed=1)
        stock = write_stock_config(task, root, classes, steps)
        yield (
            f"train, {steps} steps",
            command("train", quick, "--data", root, "--iters", steps, "--no-amp"),
            command("run", f"{library}::train.py", stock),
        )

    sources = list_images(root / "images" if task == "segmentation" else root)
    for count, size in (1, (640, 480)), (50, (640, 480)), (2, (4000, 3000)):
        photos = scratch / f"{count}"
        photos.mkdir()
        for number, source in enumerate(sources[:count]):
            cv2.imwrite(photos / f"{number}.jpg", cv2.resize(cv2.imread(source), size))
        script = (
            f"import sys, glob, shiftvit_mm, {library}.apis\n"
            "config, weights, folder = sys.argv[1:]\n"
            f"photos, out = glob.glob(folder + '/*'), 'out'\n{library}.apis.{INFERENCERS[task]}"
        )
        yield (
            f"predict, {count} at {size[0]}x{size[1]}",
            command("predict", weights, photos, "--out", "out"),
            partial(process, "-c", script, stock, weights, photos),
        )

    apis = import_module(f"{library}.apis")
    init, infer = (name and getattr(apis, name) for name in STOCK[task][1:])
    load_stock = partial(init, str(stock), str(weights), device="cpu")
    yield (
        "load()",
        partial(time_once, partial(shiftvit_mm.load, weights)),
        partial(time_once, load_stock),
    )
    theirs = (
        partial(infer, load_stock()) if infer else apis.ImageClassificationInferencer(load_stock())
    )
    for name, photo in ("640x480", scratch / "1/0.jpg"), ("4000x3000", scratch / "2/0.jpg"):
        calls = partial(ours, photo), partial(theirs, str(photo))
        yield f"model(), {name}", *(partial(time_once, call) for call in calls)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, help="the work dir of a demo")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", default="", help="the cases whose names contain this")
    args = parser.parse_args()
    with TemporaryDirectory() as scratch:
        for name, *timers in cases(args.run.absolute(), Path(scratch)):
            if args.only in name:
                warmups = int(name.startswith(("load", "model")))
                timings = interleave(dict(enumerate(timers)), args.rounds, warmups).values()
                ours, stock = (timing.median for timing in timings)
                print(f"{name:28} ours {ours:7.3f} s  stock {stock:7.3f} s  {stock / ours:5.2f}x")
