"""A loader worker's CPU time for each training image, with and without `augment_on_device`.

python benchmarks/augmentation.py upernet_shift_t_ade20k ADE20K_FOLDER --batch-size 16
python benchmarks/augmentation.py shift_t_imagenet IMAGENET_FOLDER --batch-size 128

A worker's time is that of making a batch and placing it in shared memory. Each figure is the median
of the rounds.
"""

import argparse
import pickle
import time
from multiprocessing.reduction import ForkingPickler

import cv2
import numpy as np
import torch
from mmengine.registry import DATASETS

from shiftvit_mm.data import prepare_data
from shiftvit_mm.data.batched import augment_on_device
from shiftvit_mm.engine.loops.loader import TrainLoader
from shiftvit_mm.engine.resolve.plan import make_plan
from shiftvit_mm.models.build import build_model, library_scope
from shiftvit_mm.tasks import task_of
from shiftvit_mm.utils.config_files import load_config

CPU = torch.device("cpu")
PARTS = ("Worker", "Data preprocessor, on this CPU")


def milliseconds(loader, preprocessor, micro_batch):
    """For each image: the worker's time, and the preprocessor's."""
    start = time.process_time()
    sent = ForkingPickler.dumps(loader[micro_batch])
    loaded = time.process_time()
    preprocessor(pickle.loads(sent)[1], True)
    return 1e3 * np.diff([start, loaded, time.process_time()]) / len(micro_batch.indices)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config")
    parser.add_argument("data")
    parser.add_argument("--batch-size", type=int, default=16)
    parser.add_argument("--rounds", type=int, default=15)
    args = parser.parse_args()
    torch.set_num_threads(1)
    cv2.setNumThreads(0)
    # `whole_image` would take the recipe's crop away from all but the full ImageNet.
    cfg = load_config(args.config, {"train_dataloader.batch_size": args.batch_size})
    cfg.whole_image, cfg.tile = False, False
    with library_scope(cfg):
        data = prepare_data(cfg, task_of(cfg).data, args.data, training=True)
        dataset = DATASETS.build(data.bind(cfg.train_dataloader.dataset))
        model = build_model(cfg)
    plan = make_plan(cfg, len(dataset), 1, iters=args.rounds, batch_size=args.batch_size)
    sides = []
    for cfg.augment_on_device in (False, True):
        augment_on_device(model, cfg, CPU)
        preprocessor = model.data_preprocessor
        loader = TrainLoader(dataset, cfg.train_dataloader, plan, 0, CPU, False, preprocessor)
        sides.append((loader, preprocessor))
    rounds = [
        [milliseconds(*side, micro_batch) for side in sides] for micro_batch in loader.sampler
    ]
    print(f"Moved: {', '.join(loader.moved_steps())}")
    for part, (before, after) in zip(PARTS, np.median(rounds, axis=0).T, strict=True):
        print(f"{part}: {before:.2f} ms, and {after:.2f} ms once moved ({after / before:.0%})")


if __name__ == "__main__":
    main()
