"""One config of each model family, with ShiftViT swapped in and shrunk to run in seconds."""

import warnings
from copy import deepcopy
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from mmengine import Config

from shiftvit_mm.utils.config import as_list, entries_in, steps_named, type_of

LIBRARIES = ("mmdet", "mmseg", "mmpretrain")
_USUAL_DATA = dict(mmdet="_coco", mmseg="ade20k", mmpretrain="in1k")
WIDTHS = [16, 32, 64, 128]
BACKBONE = dict(type="ShiftViT", arch=dict(embed_dims=WIDTHS[0], depths=(1, 1, 1, 1), shift_div=8))

LEFT_OUT = {
    "video and tracking": {
        "mmdet": "bytetrack deepsort mask2former_vis masktrack_rcnn ocsort qdtrack reid sort "
        "strongsort"
    },
    "text": {
        "mmdet": "glip grounding_dino mm_grounding_dino",
        "mmseg": "san",
        "mmpretrain": "blip blip2 chinese_clip flamingo llava minigpt4 ofa otter",
    },
    "no model, or one of Detectron2": {"mmdet": "common misc"},
    "only a backbone, with no head or recipe": {"mmpretrain": "dinov2 glip sam"},
    "only a dataset for another family's model": {
        "mmdet": "cityscapes deepfashion dsdl lvis objects365 openimages pascal_voc v3det "
        "wider_face",
        "mmseg": "dsdl",
    },
}
# Where the shortest name is not the family's own model, or not its usual form.
CHOSEN = {
    "mmdet/cascade_rpn": "cascade-rpn_faster-rcnn_r50-caffe_fpn_1x_coco",
    "mmdet/detectors": "detectors_cascade-rcnn_r50_1x_coco",
    "mmdet/gcnet": "mask-rcnn_r50-gcb-r4-c3-c5_fpn_1x_coco",
    "mmdet/guided_anchoring": "ga-retinanet_r50_fpn_1x_coco",
    "mmdet/libra_rcnn": "libra-faster-rcnn_r50_fpn_1x_coco",
    "mmdet/nas_fpn": "retinanet_r50_nasfpn_crop640-50e_coco",
    "mmdet/rtmdet": "rtmdet_tiny_8xb32-300e_coco",
    "mmdet/simple_copy_paste": (
        "mask-rcnn_r50_fpn_rpn-2conv_4conv1fc_syncbn-all_32xb2-ssj-scp-90k_coco"
    ),
    "mmdet/yolox": "yolox_tiny_8xb8-300e_coco",
    "mmseg/segmenter": "segmenter_vit-t_mask_8xb1-160k_ade20k-512x512",
    "mmseg/setr": "setr_vit-l_pup_8xb2-160k_ade20k-512x512",  # MLA adds up maps of one size.
    "mmpretrain/mobileone": "mobileone-s1_8xb32_in1k",
    "mmpretrain/replknet": "replknet-31L_32xb64_in1k-384px",  # mmengine cannot read the 31B ones.
}
# These detect one class by design, so their shapes are all of one.
ONE_CLASS = ("mmdet/crowddet", "mmdet/rpn")
# Where the stages and channels do not follow from the neck or the heads' `in_index`.
ADJUSTED: dict[str, dict[str, Any]] = {
    **{
        f"mmdet/{name}": {
            "backbone.out_indices": (0,),
            "bbox_head.in_channels": WIDTHS[0],
            "bbox_head.num_feat_levels": 1,
        }
        for name in ("cornernet", "centripetalnet")
    },
    # The teachers' weights are downloads, so small random ones stand in.
    "mmdet/lad": {
        "teacher_ckpt": None,
        "teacher_backbone": dict(BACKBONE, out_indices=(0, 1, 2, 3)),
        "teacher_neck.in_channels": WIDTHS,
    },
    "mmdet/ssd": {
        "backbone.out_indices": (1, 2),
        "neck.in_channels": tuple(WIDTHS[1:3]),
        "neck.out_channels": (*WIDTHS[1:3], 512, 256, 256, 256),
        "bbox_head.in_channels": (*WIDTHS[1:3], 512, 256, 256, 256),
    },
    "mmdet/tridentnet": {
        "backbone.out_indices": (2,),
        "rpn_head.in_channels": WIDTHS[2],
        "roi_head.bbox_roi_extractor.out_channels": WIDTHS[2],
    },
    "mmdet/yolo": {"neck.in_channels": WIDTHS[:0:-1]},
    "mmseg/deeplabv3plus": {"decode_head.c1_in_channels": WIDTHS[0]},
    "mmseg/fastfcn": {"auxiliary_head.in_channels": WIDTHS[2]},
    "mmseg/mobilenet_v3": {
        "backbone.out_indices": (0, 1),
        "decode_head.in_index": (0, 0, 1),  # The head takes three maps, the last at stride 8.
        "decode_head.in_channels": [WIDTHS[0], *WIDTHS[:2]],
    },
}
# Necks that halve a map seven times, and heads that are built for one size.
SIZES = {
    "mmdet/fpg": 128,
    "mmdet/nas_fpn": 128,
    "mmdet/ssd": 300,
    "mmdet/yolof": 96,
    "mmseg/mobilenet_v3": 400,
}
_SIZE_KEYS = {"scale", "scales", "crop_size", "size", "img_scale", "random_size_range", "stride"}
_COUNTS = dict(
    num_queries=12,
    num_proposals=12,
    max_per_img=8,
    max_per_image=8,
    num_layers=3,
    nms_pre=30,
    num=8,
    num_points=64,
    num_dn_queries=8,
    fc_out_channels=32,
    feedforward_channels=32,
    dim_feedforward=32,
)
# These necks make a pyramid of a plain transformer's maps, and ShiftViT has one already.
_PYRAMID_MAKERS = ("Feature2Pyramid", "MultiLevelNeck")


def config_root(library: str) -> Path:
    return Path(find_spec(library).origin).parent / ".mim" / "configs"


def all_families() -> list[str]:
    folders = ((name, path) for name in LIBRARIES for path in sorted(config_root(name).iterdir()))
    return [f"{library}/{path.name}" for library, path in folders if path.name != "_base_"]


def why_left_out(family: str) -> str | None:
    library, name = family.split("/")
    return next((why for why, of in LEFT_OUT.items() if name in of.get(library, "").split()), None)


def stock_config(family: str) -> tuple[Path, dict[str, Any]]:
    """The family's first config that trains and validates, or else its first with a model."""
    library, name = family.split("/")

    def rank(path: Path) -> tuple[Any, ...]:
        is_usual = _USUAL_DATA[library] in path.name
        is_chosen = path.stem == CHOSEN.get(family)
        return not is_chosen, not is_usual, "r50" not in path.name, len(path.name), path.name

    found = []
    for path in sorted((config_root(library) / name).rglob("*.py"), key=rank):
        with warnings.catch_warnings(action="ignore"):
            cfg = Config.fromfile(path, import_custom_modules=False).to_dict()
        if "model" in cfg and cfg.get("default_scope") == library:
            found.append((path, cfg))
            if cfg.get("val_dataloader") and cfg.get("optim_wrapper"):
                return path, cfg
    return found[0]


def write_config(
    family: str, folder: Path, overrides: dict[str, Any] | None = None, size: int = 64
) -> Path:
    """Write a child of the family's config, as a user would, and return its path."""
    library = family.partition("/")[0]
    path, stock = stock_config(family)
    cfg = Config(deepcopy(stock))
    swap_backbone(family, cfg.model)
    shrink(cfg, library, SIZES.get(family, size))
    cfg.merge_from_dict(overrides or {})
    changes = {"_base_": f"{library}::{path.relative_to(config_root(library))}"}
    changes |= _differences(stock, cfg.to_dict())
    child = folder / f"{path.stem.replace('.', '_')}.py"
    child.write_text("".join(f"{key} = {value!r}\n" for key, value in changes.items()))
    return child


def _differences(old: dict[str, Any], new: dict[str, Any]) -> dict[str, Any]:
    if old.keys() - new.keys():
        return {"_delete_": True, **new}
    changes = {key: value for key, value in new.items() if key not in old or old[key] != value}
    for key, value in changes.items():
        if isinstance(value, dict) and key in old:
            is_merged = isinstance(old[key], dict)
            changes[key] = (
                _differences(old[key], value) if is_merged else value | {"_delete_": True}
            )
    return changes


def swap_backbone(family: str, model: dict[str, Any]) -> None:
    """Replace the backbone, and tell the neck or the heads its channels."""
    model = next(entry for entry in entries_in(model) if "backbone" in entry or _encoder(entry))
    if _encoder(model):
        model["image_encoder"][0] = dict(BACKBONE)
        model["head"]["in_channels"] = WIDTHS[-1]
        return
    fit = dict(mmdet=_fit_detector, mmseg=_fit_segmentor, mmpretrain=_fit_classifier)
    stages = fit[family.partition("/")[0]](model)
    model["backbone"] = dict(BACKBONE, out_indices=stages)
    for key, value in ADJUSTED.get(family, {}).items():
        *parents, name = key.split(".")
        entry = model
        for parent in parents:
            entry = entry[parent]
        entry[name] = value
    if "teacher_config" in model:
        student = {key: deepcopy(part) for key, part in model.items() if "teacher" not in key}
        student["bbox_head"].pop("loss_ld")
        student["bbox_head"]["type"] = "GFLHead"
        model.update(teacher_config=dict(model=student | dict(type="GFL")), teacher_ckpt=None)


def _encoder(model: dict[str, Any]) -> bool:
    return isinstance(model.get("image_encoder"), list)


def _feed(part: dict[str, Any]) -> tuple[int, ...]:
    """Give a part the last stages, as many as it takes."""
    kind = type(part["in_channels"])
    stages = tuple(range(4))[-len(as_list(part["in_channels"])) :]
    part["in_channels"] = kind(WIDTHS[-len(stages) :]) if kind is not int else WIDTHS[-1]
    return stages


def _fit_detector(model: dict[str, Any]) -> tuple[int, ...]:
    first = as_list(model.get("neck") or model.get("panoptic_head"))
    return _feed(first[0]) if first else ()


def _fit_segmentor(model: dict[str, Any]) -> tuple[int, ...]:
    if type_of(model.get("neck") or {}) in _PYRAMID_MAKERS:
        model["neck"] = None
    if model.get("neck"):
        return _feed(model["neck"])
    for head in entries_in([model["decode_head"], model.get("auxiliary_head")]):
        if "in_channels" in head and ("in_index" in head or head is model["decode_head"]):
            if isinstance(head["in_channels"], int):
                head["in_index"] = min(head.get("in_index", -1), 3)
                head["in_channels"] = WIDTHS[head["in_index"]]
            else:
                head["in_channels"] = [WIDTHS[index] for index in head.get("in_index", range(4))]
    return (0, 1, 2, 3)


def _fit_classifier(model: dict[str, Any]) -> tuple[int, ...]:
    head = model["head"]
    if type_of(head) == "ClsHead":  # The old backbone held the classifier.
        head.update(type="LinearClsHead", num_classes=1000)
    head["in_channels"] = WIDTHS[-1]
    if type_of(head) in ("EfficientFormerClsHead", "LeViTClsHead"):
        head["distillation"] = False  # mmpretrain trains no distilled head, on any backbone.
    if steps_named("ClsBatchNormNeck", model.get("neck")):
        batch_norm = dict(model["neck"], input_features=WIDTHS[-1])
        model["neck"] = [dict(type="GlobalAveragePooling"), batch_norm]
    elif type_of(head) != "CSRAClsHead":
        model["neck"] = dict(type="GlobalAveragePooling")
    return (3,)


def _has_linked_heads(model: dict[str, Any]) -> bool:
    return "kernel_generate_head" in model["decode_head"] or type_of(model.get("neck") or {}) != ""


def shrink(cfg: Config, library: str, size: int) -> None:
    """Tiny images, two in a step, few proposals and queries, and narrow heads."""

    def small(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return type(value)(map(small, value))
        return size if isinstance(value, int) and value >= 32 else value

    loaders = [cfg.get(f"{name}_dataloader") for name in ("train", "val", "test")]
    sized = [cfg.get("custom_hooks"), cfg.model.get("data_preprocessor"), cfg.model.get("test_cfg")]
    for entry in entries_in([loaders, sized]):
        entry.update({key: small(entry[key]) for key in _SIZE_KEYS & entry.keys()})
        if type_of(entry) == "RandomAffine":
            entry["border"] = (-size // 2, -size // 2)
    if steps_named("CachedMosaic", loaders):  # It doubles each side.
        for step in steps_named("RandomResize", loaders):
            step["scale"] = (2 * size, 2 * size)
    # A transformer's width is also the default of arguments that its config leaves out.
    is_narrowed = library == "mmdet" and not any("embed_dims" in e for e in entries_in(cfg.model))
    for entry in entries_in([part for key, part in cfg.model.items() if key != "backbone"]):
        for key, value in entry.items():
            if is_narrowed and size != 300 and key.endswith("channels") and value == 256:
                entry[key] = 64
            elif library == "mmseg" and key == "channels" and not _has_linked_heads(cfg.model):
                entry[key] = min(value, 64)
    for entry in entries_in(cfg.model):
        for key in _COUNTS.keys() & entry.keys():
            if isinstance(entry[key], int):
                entry[key] = min(entry[key], _COUNTS[key])
    for relay in steps_named("FeatureRelayHead", cfg.model):
        relay["in_channels"] = _COUNTS["fc_out_channels"]
    if type_of(cfg.model) == "QueryInst":  # It makes a mask for each proposal.
        cfg.model.test_cfg.rcnn.max_per_img = _COUNTS["num_proposals"]
    for loader in filter(None, loaders):
        loader.update(batch_size=2, num_workers=0, persistent_workers=False)
