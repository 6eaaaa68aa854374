"""Export models with random weights, then time PyTorch, `predict` and ONNX Runtime in turn.

python benchmarks/inference.py export WORK_DIR CONFIG...
python benchmarks/inference.py time WORK_DIR CONFIG... --photos FOLDER
"""

import argparse
import statistics
import time
from pathlib import Path

import onnxruntime
import torch
from mmengine.dataset import pseudo_collate

import shiftvit_mm
from shiftvit_mm.apis.export import export
from shiftvit_mm.apis.predict import predict
from shiftvit_mm.data.images import read_image
from shiftvit_mm.data.listing import list_images
from shiftvit_mm.models.build import build_model
from shiftvit_mm.utils.config_files import load_config


def write_models(config, stem, args):
    torch.manual_seed(0)
    cfg = load_config(config)
    tensors = build_model(cfg).state_dict()
    for name, tensor in tensors.items():
        if name.endswith("fc_cls.bias"):
            tensor[:3] += 2  # So that a random detector finds its 100 objects.
    torch.save({"state_dict": tensors, "meta": {"config": cfg.to_dict()}}, f"{stem}.pth")
    start = time.process_time()
    out = f"{stem}_backbone.onnx" if args.backbone else f"{stem}.onnx"
    difference = export(f"{stem}.pth", out, backbone=args.backbone).difference
    return f"differs by {difference:.1e}, {time.process_time() - start:.0f} s of CPU time"


def time_models(config, stem, args):
    model = shiftvit_mm.load(f"{stem}.pth", "cpu")
    photos = list_images(args.photos)[: args.count]
    packed = [model.prepare(read_image(photo)[..., ::-1]).packed for photo in photos]
    groups = [packed[at : at + model.batch_size] for at in range(0, len(packed), model.batch_size)]
    batches = [model.model.data_preprocessor(pseudo_collate(group)) for group in groups]
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(f"{stem}.onnx", options)
    runners = {
        "PyTorch": lambda: [model.model(**batch, mode="predict") for batch in batches],
        "predict": lambda: predict(
            model, photos, stem, overlays=False, overwrite=True, progress=False
        ),
        "ONNX Runtime": lambda: [
            session.run(None, {"images": batch["inputs"].numpy()}) for batch in batches
        ],
    }
    times = {name: [] for name in runners}
    with torch.inference_mode():
        for _ in range(1 + args.rounds):
            for name, run in runners.items():
                start = time.perf_counter()
                run()
                times[name].append((time.perf_counter() - start) * 1000 / len(photos))
    return ", ".join(f"{name} {statistics.median(ms[1:]):.4g} ms" for name, ms in times.items())


if __name__ == "__main__":
    actions = {"export": write_models, "time": time_models}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=actions)
    parser.add_argument("work_dir", type=Path)
    parser.add_argument("configs", nargs="+")
    parser.add_argument("--backbone", action="store_true")
    parser.add_argument("--photos", type=Path)
    parser.add_argument("--count", type=int)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    args.work_dir.mkdir(parents=True, exist_ok=True)
    for config in args.configs:
        report = actions[args.action](config, args.work_dir / Path(config).stem, args)
        print(f"{config}: {report}", flush=True)
