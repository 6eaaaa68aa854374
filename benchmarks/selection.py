"""Time selection beside a brute-force version, on DeiT-T's public weights.

python benchmarks/selection.py
"""

from functools import partial

import torch

from shiftvit_mm.benchmark.timing import interleave, time_once
from shiftvit_mm.models import VisionTransformer
from shiftvit_mm.pruning.entropy import RunningEntropy
from shiftvit_mm.pruning.selection import select_by_entropy, skipping

COUNT = 4


@torch.no_grad()
def brute_force(model, images):
    def entropy(layers):
        stream = RunningEntropy()
        with skipping(model, layers):
            stream.update(model(images)[0])
        return stream.value

    whole, removed = entropy([]), []
    for _ in range(COUNT):
        layers = (layer for layer in range(12) if layer not in removed)
        removed.append(min(layers, key=lambda layer: abs(entropy([*removed, layer]) - whole)))
    return removed


def shared_prefix(model, images):
    return select_by_entropy(model, lambda: [images], COUNT, lambda model, x: model(x)).removed


if __name__ == "__main__":
    weights = dict(type="Pretrained", checkpoint="hf://timm/deit_tiny_patch16_224.fb_in1k")
    model = VisionTransformer(init_cfg=weights).eval()
    model.init_weights()
    images, picks = torch.randn(4, 3, 224, 224, generator=torch.manual_seed(0)), {}

    def run(select):
        picks[select.__name__] = select(model, images)

    timers = {f.__name__: partial(time_once, partial(run, f)) for f in (brute_force, shared_prefix)}
    slow, fast = (timing.median for timing in interleave(timers, rounds=3, warmups=0).values())
    print(f"{picks}: {slow:.2f} s against {fast:.2f} s, {slow / fast:.2f}x")
