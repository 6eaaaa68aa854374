"""A loader worker's CPU time for each training image, with and without `augment_on_device`.

python benchmarks/augmentation.py upernet_shift_t_ade20k ADE20K_FOLDER --batch-size 16
python benchmarks/augmentation.py shift_t_imagenet IMAGENET_FOLDER --batch-size 128

The time is that of making a batch and placing it in shared memory: the median of the rounds.
"""

import argparse
import pickle
import statistics
import time
from itertools import islice
from multiprocessing.reduction import ForkingPickler

import cv2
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


def milliseconds(loader, micro_batch):
    start = time.process_time()
    sent = ForkingPickler.dumps(loader[micro_batch])
    spent = time.process_time() - start
    pickle.loads(sent)  # This releases the shared memory.
    return 1e3 * spent / len(micro_batch.indices)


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
    loaders = []
    for cfg.augment_on_device in (False, True):
        augment_on_device(model, cfg, CPU)
        preprocessor = model.data_preprocessor
        loaders.append(
            TrainLoader(dataset, cfg.train_dataloader, plan, 0, CPU, False, preprocessor)
        )
    micro_batches = islice(loaders[0].sampler, args.rounds)
    rounds = [[milliseconds(loader, each) for loader in loaders] for each in micro_batches]
    before, after = map(statistics.median, zip(*rounds, strict=True))
    print(f"Moved: {', '.join(loaders[1].moved_steps())}")
    print(f"{before:.2f} ms in the workers, {after:.2f} ms with those moved: {after / before:.0%}")


if __name__ == "__main__":
    main()
