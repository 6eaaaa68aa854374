"""The sizes of the checks: on a GPU, and in Triton's interpreter for `--rehearse`."""

from collections.abc import Mapping
from dataclasses import dataclass

from ...models.arguments import Config
from ...models.shiftvit import PRESETS

Shape = tuple[int, int, int]


@dataclass(frozen=True)
class BoxSizes:
    """A detector's batch. The counts are for each image."""

    images: int
    size: tuple[int, int]
    channels: int
    anchors: int
    objects: int  # In the first image. The others have 0, 1, 2 and so on.
    proposals: int
    classes: int
    rois: int


@dataclass(frozen=True)
class Plan:
    device: str
    dtypes: tuple[str, ...]  # Errors are checked in each. All else uses the first.
    archs: Mapping[str, Config]
    arch: str  # The one that is timed and trained.
    small_shape: Shape
    timed_shapes: tuple[Shape, ...]  # Errors are also checked at the last.
    huge_elements: int
    photo_size: tuple[int, int]  # Masks are pasted into it, as many as `detections`.
    detections: int
    detectors: tuple[str, ...]
    detector_shape: Shape
    boxes: BoxSizes
    training_steps: int
    rounds: int
    steps_per_round: int
    compiler: str
    processes: int
    seconds: float

    @property
    def dtype(self) -> str:
        return self.dtypes[0]

    @property
    def shallow_arch(self) -> Config:
        """Every width of `arch`, for checks that gain nothing from its depth."""
        arch = self.archs[self.arch]
        return {**arch, "depths": [min(depth, 2) for depth in arch["depths"]]}


FULL = Plan(
    device="cuda",
    dtypes=("bf16", "fp16"),
    archs=PRESETS,
    arch="tiny",
    small_shape=(3, 131, 203),
    timed_shapes=((256, 224, 224), (32, 384, 384), (8, 520, 696), (2, 800, 1344)),
    huge_elements=2**31,
    photo_size=(4000, 8000),
    detections=100,
    detectors=("mask_rcnn_shift_t_coco", "cascade_mask_rcnn_shift_t_coco"),
    detector_shape=(2, 480, 640),
    boxes=BoxSizes(
        16, (800, 1344), 256, anchors=268569, objects=500, proposals=2000, classes=80, rois=512
    ),
    training_steps=200,
    rounds=5,
    steps_per_round=3,
    compiler="inductor",
    processes=24,
    seconds=870,
)
REHEARSAL = Plan(
    device="cpu",
    dtypes=("fp16",),
    archs={"toy": dict(embed_dims=24, depths=(1, 1), mlp_ratio=2, shift_div=12)},
    arch="toy",
    small_shape=(2, 19, 27),
    timed_shapes=((1, 32, 32),),
    huge_elements=2**8,
    photo_size=(40, 80),
    detections=2,
    detectors=("quick/mask_rcnn_shapes",),
    detector_shape=(2, 64, 96),
    boxes=BoxSizes(2, (24, 32), 4, anchors=99, objects=3, proposals=70, classes=3, rois=4),
    training_steps=10,
    rounds=1,
    steps_per_round=1,
    compiler="aot_eager",
    processes=1,
    seconds=3600,
)
