# Every model, with its published figures and their source. A figure that is not known is null.
# Metadata's Parameters and FLOPs (multiply-adds) are our counts; those under Results are published.
# A name with Weights stands in place of a checkpoint. Weights File has what is known of that file:
# its SHA-256 (OpenMMLab's addresses end in its start), the licence of its publisher's model card or
# repository, and its publisher's scores where it is another run than the one under Results.
# `shiftvit-mm reproduce` reads Tables, Starts From and Trains. After an edit, run
#   python benchmarks/reference.py
Collections:
  - Name: ShiftViT
    Paper: {Title: When Shift Operation Meets Vision Transformer, URL: "https://arxiv.org/abs/2201.10801"}
    README: docs/model_zoo.md
  - Name: Swin
    Paper: {Title: Swin Transformer, URL: "https://arxiv.org/abs/2103.14030"}
    README: docs/model_zoo.md
  - Name: ResNet
    Paper: {Title: Deep Residual Learning for Image Recognition, URL: "https://arxiv.org/abs/1512.03385"}
    README: docs/model_zoo.md
  - Name: Attention removal
    Paper: {Title: MLP Can Be A Good Transformer Learner, URL: "https://arxiv.org/abs/2404.05657"}
    README: docs/model_zoo.md

Models:
  - Name: resnet50_imagenet
    In Collection: ResNet
    Config: configs/baselines/resnet50_imagenet.py
    Weights: https://download.openmmlab.com/mmclassification/v0/resnet/resnet50_8xb32_in1k_20210831-ea4938fc.pth
    Weights File:
      Licence: Apache-2.0
    Metadata:
      Parameters: 25557032
      FLOPs: 4089000000
      Tables: [imagenet]
    Results:
      - Task: Image Classification
        Dataset: ImageNet-1k
        Metrics: {Top 1 Accuracy: 76.55}
        Source: mmpretrain's metafile
  - Name: swin_t_imagenet
    In Collection: Swin
    Config: configs/swin_t_imagenet.py
    Weights: hf://timm/swin_tiny_patch4_window7_224.ms_in1k
    Weights File:
      SHA-256: fb01861f793143135fa0d6cd97b1631e4b33eaa3ee162bbea9e62de1c76ebac1
      Licence: MIT
    Metadata:
      Parameters: 28288354
      FLOPs: 4491000000
      Tables: [imagenet, ablations]
    Results:
      - Task: Image Classification
        Dataset: ImageNet-1k
        Metrics: {Top 1 Accuracy: 81.2}
        Source: README of microsoft/Swin-Transformer
  - Name: shift_t_light_imagenet
    In Collection: ShiftViT
    Config: configs/shift_t_light_imagenet.py
    Weights: https://github.com/microsoft/SPACH/releases/download/v1.0/shiftvit_tiny_light.pth
    Metadata:
      Parameters: 19608328
      FLOPs: 2963000000
      Tables: [imagenet]
    Results:
      - Task: Image Classification
        Dataset: ImageNet-1k
        Metrics: {Top 1 Accuracy: 79.4}
        Source: README of microsoft/SPACH
  - Name: shift_t_imagenet
    In Collection: ShiftViT
    Config: configs/shift_t_imagenet.py
    Weights: https://github.com/microsoft/SPACH/releases/download/v1.0/shiftvit_tiny_r2.pth
    Metadata:
      Parameters: 28566664
      FLOPs: 4582000000
      Tables: [imagenet, ablations]
    Results:
      - Task: Image Classification
        Dataset: ImageNet-1k
        Metrics: {Top 1 Accuracy: 81.7}
        Source: README of microsoft/SPACH
  - Name: swin_s_imagenet
    In Collection: Swin
    Config: configs/swin_s_imagenet.py
    Weights: hf://timm/swin_small_patch4_window7_224.ms_in1k
    Metadata:
      Parameters: 49606258
      FLOPs: 8741000000
      Tables: [imagenet]
    Results:
      - Task: Image Classification
        Dataset: ImageNet-1k
        Metrics: {Top 1 Accuracy: 83.2}
        Source: README of microsoft/Swin-Transformer
  - Name: shift_s_light_imagenet
    In Collection: ShiftViT
    Config: configs/shift_s_light_imagenet.py
    Weights: https://github.com/microsoft/SPACH/releases/download/v1.0/shiftvit_small_light.pth
    Metadata:
      Parameters: 33796360
      FLOPs: 5738000000
      Tables: [imagenet]
    Results:
      - Task: Image Classification
        Dataset: ImageNet-1k
        Metrics: {Top 1 Accuracy: 81.6}
        Source: README of microsoft/SPACH
  - Name: shift_s_imagenet
    In Collection: ShiftViT
    Config: configs/shift_s_imagenet.py
    Weights: https://github.com/microsoft/SPACH/releases/download/v1.0/shiftvit_small_r2.pth
    Metadata:
      Parameters: 50304136
      FLOPs: 8743000000
      Tables: [imagenet]
    Results:
      - Task: Image Classification
        Dataset: ImageNet-1k
        Metrics: {Top 1 Accuracy: 82.8}
        Source: README of microsoft/SPACH
  - Name: swin_b_imagenet
    In Collection: Swin
    Config: configs/swin_b_imagenet.py
    Weights: hf://timm/swin_base_patch4_window7_224.ms_in1k
    Metadata:
      Parameters: 87768224
      FLOPs: 15431000000
      Tables: [imagenet]
    Results:
      - Task: Image Classification
        Dataset: ImageNet-1k
        Metrics: {Top 1 Accuracy: 83.5}
        Source: README of microsoft/Swin-Transformer
  - Name: shift_b_light_imagenet
    In Collection: ShiftViT
    Config: configs/shift_b_light_imagenet.py
    Metadata:
      Parameters: 59708776
      FLOPs: 10194000000
      Tables: [imagenet]
    Results:
      - Task: Image Classification
        Dataset: ImageNet-1k
        Metrics: {Top 1 Accuracy: null}
  - Name: shift_b_imagenet
    In Collection: ShiftViT
    Config: configs/shift_b_imagenet.py
    Metadata:
      Parameters: 89026408
      FLOPs: 15537000000
      Tables: [imagenet]
    Results:
      - Task: Image Classification
        Dataset: ImageNet-1k
        Metrics: {Top 1 Accuracy: null}
  - Name: mlp_ratio_1
    In Collection: ShiftViT
    Config: configs/ablations/mlp_ratio_1.py
    Metadata:
      Parameters: 28607560
      FLOPs: 4582000000
      Tables: [ablations]
    Results:
      - Task: Image Classification
        Dataset: ImageNet-1k
        Metrics: {Top 1 Accuracy: null}
        Source: The paper, arXiv 2201.10801
  - Name: mlp_ratio_3
    In Collection: ShiftViT
    Config: configs/ablations/mlp_ratio_3.py
    Metadata:
      Parameters: 28478920
      FLOPs: 4524000000
      Tables: [ablations]
    Results:
      - Task: Image Classification
        Dataset: ImageNet-1k
        Metrics: {Top 1 Accuracy: null}
        Source: The paper, arXiv 2201.10801
  - Name: mlp_ratio_4
    In Collection: ShiftViT
    Config: configs/ablations/mlp_ratio_4.py
    Metadata:
      Parameters: 31426312
      FLOPs: 4582000000
      Tables: [ablations]
    Results:
      - Task: Image Classification
        Dataset: ImageNet-1k
        Metrics: {Top 1 Accuracy: null}
        Source: The paper, arXiv 2201.10801
  - Name: shifted_25
    In Collection: ShiftViT
    Config: configs/ablations/shifted_25.py
    Metadata:
      Parameters: 28566664
      FLOPs: 4582000000
      Tables: [ablations]
    Results:
      - Task: Image Classification
        Dataset: ImageNet-1k
        Metrics: {Top 1 Accuracy: null}
        Source: The paper, arXiv 2201.10801
  - Name: shifted_50
    In Collection: ShiftViT
    Config: configs/ablations/shifted_50.py
    Metadata:
      Parameters: 28566664
      FLOPs: 4582000000
      Tables: [ablations]
    Results:
      - Task: Image Classification
        Dataset: ImageNet-1k
        Metrics: {Top 1 Accuracy: null}
        Source: The paper, arXiv 2201.10801
  - Name: shift_pixels_0
    In Collection: ShiftViT
    Config: configs/ablations/shift_pixels_0.py
    Metadata:
      Parameters: 28566664
      FLOPs: 4582000000
      Tables: [ablations]
    Results:
      - Task: Image Classification
        Dataset: ImageNet-1k
        Metrics: {Top 1 Accuracy: 72.9}
        Source: The paper, arXiv 2201.10801
  - Name: shift_pixels_2
    In Collection: ShiftViT
    Config: configs/ablations/shift_pixels_2.py
    Metadata:
      Parameters: 28566664
      FLOPs: 4582000000
      Tables: [ablations]
    Results:
      - Task: Image Classification
        Dataset: ImageNet-1k
        Metrics: {Top 1 Accuracy: 80.2}
        Source: The paper, arXiv 2201.10801
  - Name: scheme_1_sgd
    In Collection: ShiftViT
    Config: configs/ablations/scheme_1_sgd.py
    Metadata:
      Parameters: 28566664
      FLOPs: 4582000000
      Tables: [ablations]
    Results:
      - Task: Image Classification
        Dataset: ImageNet-1k
        Metrics: {Top 1 Accuracy: null}
        Source: The paper, arXiv 2201.10801
  - Name: scheme_2_adamw
    In Collection: ShiftViT
    Config: configs/ablations/scheme_2_adamw.py
    Metadata:
      Parameters: 28566664
      FLOPs: 4582000000
      Tables: [ablations]
    Results:
      - Task: Image Classification
        Dataset: ImageNet-1k
        Metrics: {Top 1 Accuracy: null}
        Source: The paper, arXiv 2201.10801
  - Name: scheme_3_gelu
    In Collection: ShiftViT
    Config: configs/ablations/scheme_3_gelu.py
    Metadata:
      Parameters: 28566664
      FLOPs: 4582000000
      Tables: [ablations]
    Results:
      - Task: Image Classification
        Dataset: ImageNet-1k
        Metrics: {Top 1 Accuracy: null}
        Source: The paper, arXiv 2201.10801
  - Name: scheme_4_group_norm
    In Collection: ShiftViT
    Config: configs/ablations/scheme_4_group_norm.py
    Metadata:
      Parameters: 28566664
      FLOPs: 4582000000
      Tables: [ablations]
    Results:
      - Task: Image Classification
        Dataset: ImageNet-1k
        Metrics: {Top 1 Accuracy: null}
        Source: The paper, arXiv 2201.10801
  - Name: mask_rcnn_resnet50_coco
    In Collection: ResNet
    Config: configs/baselines/mask_rcnn_resnet50_coco.py
    Weights: https://download.openmmlab.com/mmdetection/v2.0/mask_rcnn/mask_rcnn_r50_fpn_1x_coco/mask_rcnn_r50_fpn_1x_coco_20200205-d4b0c5d6.pth
    Weights File:
      Licence: Apache-2.0
    Metadata:
      Parameters: 44396336
      FLOPs: 259316000000
      Tables: [coco]
    Results:
      - Task: Instance Segmentation
        Dataset: COCO
        Metrics: {box AP: 38.2, mask AP: 34.7}
        Source: mmdet's metafile
  - Name: mask_rcnn_swin_t_coco
    In Collection: Swin
    Config: configs/mask_rcnn_swin_t_coco.py
    Weights: https://download.openmmlab.com/mmdetection/v2.0/swin/mask_rcnn_swin-t-p4-w7_fpn_1x_coco/mask_rcnn_swin-t-p4-w7_fpn_1x_coco_20210902_120937-9d6b7cfa.pth
    Weights File:
      Licence: Apache-2.0
      Metrics: {box AP: 42.7, mask AP: 39.3}
      Source: mmdet's metafile
    Metadata:
      Parameters: 47794602
      FLOPs: 265631000000
      Tables: [coco]
      Starts From: swin_t_imagenet
    Results:
      - Task: Instance Segmentation
        Dataset: COCO
        Metrics: {box AP: 43.7, mask AP: 39.8}
        Source: README of SwinTransformer/Swin-Transformer-Object-Detection
  - Name: mask_rcnn_shift_t_light_coco
    In Collection: ShiftViT
    Config: configs/mask_rcnn_shift_t_light_coco.py
    Metadata:
      Parameters: 39114576
      FLOPs: 231447000000
      Tables: [coco]
      Starts From: shift_t_light_imagenet
    Results:
      - Task: Instance Segmentation
        Dataset: COCO
        Metrics: {box AP: null, mask AP: null}
        Source: The paper, arXiv 2201.10801
  - Name: mask_rcnn_shift_t_coco
    In Collection: ShiftViT
    Config: configs/mask_rcnn_shift_t_coco.py
    Metadata:
      Parameters: 48072912
      FLOPs: 264477000000
      Tables: [coco]
      Starts From: shift_t_imagenet
    Results:
      - Task: Instance Segmentation
        Dataset: COCO
        Metrics: {box AP: null, mask AP: null}
        Source: The paper, arXiv 2201.10801
  - Name: mask_rcnn_swin_s_coco
    In Collection: Swin
    Config: configs/mask_rcnn_swin_s_coco.py
    Metadata:
      Parameters: 69112506
      FLOPs: 356427000000
      Tables: [coco]
      Starts From: swin_s_imagenet
    Results:
      - Task: Instance Segmentation
        Dataset: COCO
        Metrics: {box AP: null, mask AP: null}
  - Name: mask_rcnn_shift_s_light_coco
    In Collection: ShiftViT
    Config: configs/mask_rcnn_shift_s_light_coco.py
    Metadata:
      Parameters: 53302608
      FLOPs: 288070000000
      Tables: [coco]
      Starts From: shift_s_light_imagenet
    Results:
      - Task: Instance Segmentation
        Dataset: COCO
        Metrics: {box AP: null, mask AP: null}
        Source: The paper, arXiv 2201.10801
  - Name: mask_rcnn_shift_s_coco
    In Collection: ShiftViT
    Config: configs/mask_rcnn_shift_s_coco.py
    Metadata:
      Parameters: 69810384
      FLOPs: 349412000000
      Tables: [coco]
      Starts From: shift_s_imagenet
    Results:
      - Task: Instance Segmentation
        Dataset: COCO
        Metrics: {box AP: null, mask AP: null}
        Source: The paper, arXiv 2201.10801
  - Name: mask_rcnn_swin_b_coco
    In Collection: Swin
    Config: configs/mask_rcnn_swin_b_coco.py
    Metadata:
      Parameters: 107141800
      FLOPs: 499183000000
      Tables: [coco]
      Starts From: swin_b_imagenet
    Results:
      - Task: Instance Segmentation
        Dataset: COCO
        Metrics: {box AP: null, mask AP: null}
  - Name: mask_rcnn_shift_b_light_coco
    In Collection: ShiftViT
    Config: configs/mask_rcnn_shift_b_light_coco.py
    Metadata:
      Parameters: 79082352
      FLOPs: 379984000000
      Tables: [coco]
      Starts From: shift_b_light_imagenet
    Results:
      - Task: Instance Segmentation
        Dataset: COCO
        Metrics: {box AP: null, mask AP: null}
        Source: The paper, arXiv 2201.10801
  - Name: mask_rcnn_shift_b_coco
    In Collection: ShiftViT
    Config: configs/mask_rcnn_shift_b_coco.py
    Metadata:
      Parameters: 108399984
      FLOPs: 489036000000
      Tables: [coco]
      Starts From: shift_b_imagenet
    Results:
      - Task: Instance Segmentation
        Dataset: COCO
        Metrics: {box AP: null, mask AP: null}
        Source: The paper, arXiv 2201.10801
  - Name: mask_rcnn_resnet50_3x_coco
    In Collection: ResNet
    Config: configs/baselines/mask_rcnn_resnet50_3x_coco.py
    Weights: https://download.openmmlab.com/mmdetection/v2.0/mask_rcnn/mask_rcnn_r50_fpn_mstrain-poly_3x_coco/mask_rcnn_r50_fpn_mstrain-poly_3x_coco_20210524_201154-21b550bb.pth
    Weights File:
      Licence: Apache-2.0
    Metadata:
      Parameters: 44396336
      FLOPs: 259316000000
      Tables: [coco]
    Results:
      - Task: Instance Segmentation
        Dataset: COCO
        Metrics: {box AP: 40.9, mask AP: 37.1}
        Source: mmdet's metafile
  - Name: mask_rcnn_swin_t_3x_coco
    In Collection: Swin
    Config: configs/mask_rcnn_swin_t_3x_coco.py
    Weights: https://download.openmmlab.com/mmdetection/v2.0/swin/mask_rcnn_swin-t-p4-w7_fpn_ms-crop-3x_coco/mask_rcnn_swin-t-p4-w7_fpn_ms-crop-3x_coco_20210906_131725-bacf6f7b.pth
    Weights File:
      Licence: Apache-2.0
      Metrics: {box AP: 46.0, mask AP: 41.6}
      Source: mmdet's metafile
    Metadata:
      Parameters: 47794602
      FLOPs: 265631000000
      Tables: [coco]
      Starts From: swin_t_imagenet
    Results:
      - Task: Instance Segmentation
        Dataset: COCO
        Metrics: {box AP: 46.0, mask AP: 41.6, Parameters: 48000000, FLOPs: 267000000000}
        Source: README of SwinTransformer/Swin-Transformer-Object-Detection
  - Name: mask_rcnn_shift_t_light_3x_coco
    In Collection: ShiftViT
    Config: configs/mask_rcnn_shift_t_light_3x_coco.py
    Metadata:
      Parameters: 39114576
      FLOPs: 231447000000
      Tables: [coco]
      Starts From: shift_t_light_imagenet
    Results:
      - Task: Instance Segmentation
        Dataset: COCO
        Metrics: {box AP: null, mask AP: null}
        Source: The paper, arXiv 2201.10801
  - Name: mask_rcnn_shift_t_3x_coco
    In Collection: ShiftViT
    Config: configs/mask_rcnn_shift_t_3x_coco.py
    Metadata:
      Parameters: 48072912
      FLOPs: 264477000000
      Tables: [coco]
      Starts From: shift_t_imagenet
    Results:
      - Task: Instance Segmentation
        Dataset: COCO
        Metrics: {box AP: null, mask AP: null}
        Source: The paper, arXiv 2201.10801
  - Name: mask_rcnn_swin_s_3x_coco
    In Collection: Swin
    Config: configs/mask_rcnn_swin_s_3x_coco.py
    Weights: https://download.openmmlab.com/mmdetection/v2.0/swin/mask_rcnn_swin-s-p4-w7_fpn_fp16_ms-crop-3x_coco/mask_rcnn_swin-s-p4-w7_fpn_fp16_ms-crop-3x_coco_20210903_104808-b92c91f1.pth
    Weights File:
      Licence: Apache-2.0
      Metrics: {box AP: 48.2, mask AP: 43.2}
      Source: mmdet's metafile
    Metadata:
      Parameters: 69112506
      FLOPs: 356427000000
      Tables: [coco]
      Starts From: swin_s_imagenet
    Results:
      - Task: Instance Segmentation
        Dataset: COCO
        Metrics: {box AP: 48.5, mask AP: 43.3, Parameters: 69000000, FLOPs: 359000000000}
        Source: README of SwinTransformer/Swin-Transformer-Object-Detection
  - Name: mask_rcnn_shift_s_light_3x_coco
    In Collection: ShiftViT
    Config: configs/mask_rcnn_shift_s_light_3x_coco.py
    Metadata:
      Parameters: 53302608
      FLOPs: 288070000000
      Tables: [coco]
      Starts From: shift_s_light_imagenet
    Results:
      - Task: Instance Segmentation
        Dataset: COCO
        Metrics: {box AP: null, mask AP: null}
        Source: The paper, arXiv 2201.10801
  - Name: mask_rcnn_shift_s_3x_coco
    In Collection: ShiftViT
    Config: configs/mask_rcnn_shift_s_3x_coco.py
    Metadata:
      Parameters: 69810384
      FLOPs: 349412000000
      Tables: [coco]
      Starts From: shift_s_imagenet
    Results:
      - Task: Instance Segmentation
        Dataset: COCO
        Metrics: {box AP: null, mask AP: null}
        Source: The paper, arXiv 2201.10801
  - Name: mask_rcnn_swin_b_3x_coco
    In Collection: Swin
    Config: configs/mask_rcnn_swin_b_3x_coco.py
    Metadata:
      Parameters: 107141800
      FLOPs: 499183000000
      Tables: [coco]
      Starts From: swin_b_imagenet
    Results:
      - Task: Instance Segmentation
        Dataset: COCO
        Metrics: {box AP: null, mask AP: null}
  - Name: mask_rcnn_shift_b_light_3x_coco
    In Collection: ShiftViT
    Config: configs/mask_rcnn_shift_b_light_3x_coco.py
    Metadata:
      Parameters: 79082352
      FLOPs: 379984000000
      Tables: [coco]
      Starts From: shift_b_light_imagenet
    Results:
      - Task: Instance Segmentation
        Dataset: COCO
        Metrics: {box AP: null, mask AP: null}
        Source: The paper, arXiv 2201.10801
  - Name: mask_rcnn_shift_b_3x_coco
    In Collection: ShiftViT
    Config: configs/mask_rcnn_shift_b_3x_coco.py
    Metadata:
      Parameters: 108399984
      FLOPs: 489036000000
      Tables: [coco]
      Starts From: shift_b_imagenet
    Results:
      - Task: Instance Segmentation
        Dataset: COCO
        Metrics: {box AP: null, mask AP: null}
        Source: The paper, arXiv 2201.10801
  - Name: cascade_mask_rcnn_swin_t_coco
    In Collection: Swin
    Config: configs/cascade_mask_rcnn_swin_t_coco.py
    Metadata:
      Parameters: 85629804
      FLOPs: 743882000000
      Tables: [coco]
      Starts From: swin_t_imagenet
    Results:
      - Task: Instance Segmentation
        Dataset: COCO
        Metrics: {box AP: null, mask AP: null}
  - Name: cascade_mask_rcnn_shift_t_coco
    In Collection: ShiftViT
    Config: configs/cascade_mask_rcnn_shift_t_coco.py
    Metadata:
      Parameters: 85908114
      FLOPs: 742728000000
      Tables: [coco]
      Starts From: shift_t_imagenet
    Results:
      - Task: Instance Segmentation
        Dataset: COCO
        Metrics: {box AP: null, mask AP: null}
        Source: The paper, arXiv 2201.10801
  - Name: cascade_mask_rcnn_swin_s_coco
    In Collection: Swin
    Config: configs/cascade_mask_rcnn_swin_s_coco.py
    Metadata:
      Parameters: 106947708
      FLOPs: 834678000000
      Tables: [coco]
      Starts From: swin_s_imagenet
    Results:
      - Task: Instance Segmentation
        Dataset: COCO
        Metrics: {box AP: null, mask AP: null}
  - Name: cascade_mask_rcnn_shift_s_coco
    In Collection: ShiftViT
    Config: configs/cascade_mask_rcnn_shift_s_coco.py
    Metadata:
      Parameters: 107645586
      FLOPs: 827663000000
      Tables: [coco]
      Starts From: shift_s_imagenet
    Results:
      - Task: Instance Segmentation
        Dataset: COCO
        Metrics: {box AP: null, mask AP: null}
        Source: The paper, arXiv 2201.10801
  - Name: cascade_mask_rcnn_swin_b_coco
    In Collection: Swin
    Config: configs/cascade_mask_rcnn_swin_b_coco.py
    Metadata:
      Parameters: 144977002
      FLOPs: 977434000000
      Tables: [coco]
      Starts From: swin_b_imagenet
    Results:
      - Task: Instance Segmentation
        Dataset: COCO
        Metrics: {box AP: null, mask AP: null}
  - Name: cascade_mask_rcnn_shift_b_coco
    In Collection: ShiftViT
    Config: configs/cascade_mask_rcnn_shift_b_coco.py
    Metadata:
      Parameters: 146235186
      FLOPs: 967287000000
      Tables: [coco]
      Starts From: shift_b_imagenet
    Results:
      - Task: Instance Segmentation
        Dataset: COCO
        Metrics: {box AP: null, mask AP: null}
        Source: The paper, arXiv 2201.10801
  - Name: cascade_mask_rcnn_resnet50_3x_coco
    In Collection: ResNet
    Config: configs/baselines/cascade_mask_rcnn_resnet50_3x_coco.py
    Weights: https://download.openmmlab.com/mmdetection/v2.0/cascade_rcnn/cascade_mask_rcnn_r50_fpn_mstrain_3x_coco/cascade_mask_rcnn_r50_fpn_mstrain_3x_coco_20210628_164719-5bdc3824.pth
    Weights File:
      Licence: Apache-2.0
    Metadata:
      Parameters: 77324606
      FLOPs: 392926000000
      Tables: [coco]
    Results:
      - Task: Instance Segmentation
        Dataset: COCO
        Metrics: {box AP: 44.3, mask AP: 38.5}
        Source: mmdet's metafile
  - Name: cascade_mask_rcnn_swin_t_3x_coco
    In Collection: Swin
    Config: configs/cascade_mask_rcnn_swin_t_3x_coco.py
    Weights: https://github.com/SwinTransformer/storage/releases/download/v1.0.2/cascade_mask_rcnn_swin_tiny_patch4_window7.pth
    Metadata:
      Parameters: 85629804
      FLOPs: 743882000000
      Tables: [coco]
      Starts From: swin_t_imagenet
    Results:
      - Task: Instance Segmentation
        Dataset: COCO
        Metrics: {box AP: 50.4, mask AP: 43.7, Parameters: 86000000, FLOPs: 745000000000}
        Source: README of SwinTransformer/Swin-Transformer-Object-Detection
  - Name: cascade_mask_rcnn_shift_t_3x_coco
    In Collection: ShiftViT
    Config: configs/cascade_mask_rcnn_shift_t_3x_coco.py
    Metadata:
      Parameters: 85908114
      FLOPs: 742728000000
      Tables: [coco]
      Starts From: shift_t_imagenet
    Results:
      - Task: Instance Segmentation
        Dataset: COCO
        Metrics: {box AP: null, mask AP: null}
        Source: The paper, arXiv 2201.10801
  - Name: cascade_mask_rcnn_swin_s_3x_coco
    In Collection: Swin
    Config: configs/cascade_mask_rcnn_swin_s_3x_coco.py
    Weights: https://github.com/SwinTransformer/storage/releases/download/v1.0.2/cascade_mask_rcnn_swin_small_patch4_window7.pth
    Metadata:
      Parameters: 106947708
      FLOPs: 834678000000
      Tables: [coco]
      Starts From: swin_s_imagenet
    Results:
      - Task: Instance Segmentation
        Dataset: COCO
        Metrics: {box AP: 51.9, mask AP: 45.0, Parameters: 107000000, FLOPs: 838000000000}
        Source: README of SwinTransformer/Swin-Transformer-Object-Detection
  - Name: cascade_mask_rcnn_shift_s_3x_coco
    In Collection: ShiftViT
    Config: configs/cascade_mask_rcnn_shift_s_3x_coco.py
    Metadata:
      Parameters: 107645586
      FLOPs: 827663000000
      Tables: [coco]
      Starts From: shift_s_imagenet
    Results:
      - Task: Instance Segmentation
        Dataset: COCO
        Metrics: {box AP: null, mask AP: null}
        Source: The paper, arXiv 2201.10801
  - Name: cascade_mask_rcnn_swin_b_3x_coco
    In Collection: Swin
    Config: configs/cascade_mask_rcnn_swin_b_3x_coco.py
    Weights: https://github.com/SwinTransformer/storage/releases/download/v1.0.2/cascade_mask_rcnn_swin_base_patch4_window7.pth
    Metadata:
      Parameters: 144977002
      FLOPs: 977434000000
      Tables: [coco]
      Starts From: swin_b_imagenet
    Results:
      - Task: Instance Segmentation
        Dataset: COCO
        Metrics: {box AP: 51.9, mask AP: 45.0, Parameters: 145000000, FLOPs: 982000000000}
        Source: README of SwinTransformer/Swin-Transformer-Object-Detection
  - Name: cascade_mask_rcnn_shift_b_3x_coco
    In Collection: ShiftViT
    Config: configs/cascade_mask_rcnn_shift_b_3x_coco.py
    Metadata:
      Parameters: 146235186
      FLOPs: 967287000000
      Tables: [coco]
      Starts From: shift_b_imagenet
    Results:
      - Task: Instance Segmentation
        Dataset: COCO
        Metrics: {box AP: null, mask AP: null}
        Source: The paper, arXiv 2201.10801
  - Name: upernet_resnet50_ade20k
    In Collection: ResNet
    Config: configs/baselines/upernet_resnet50_ade20k.py
    Weights: https://download.openmmlab.com/mmsegmentation/v0.5/upernet/upernet_r50_512x512_160k_ade20k/upernet_r50_512x512_160k_ade20k_20200615_184328-8534de8d.pth
    Weights File:
      Licence: Apache-2.0
    Metadata:
      Parameters: 66516108
      FLOPs: 951279000000
      Tables: [ade20k]
    Results:
      - Task: Semantic Segmentation
        Dataset: ADE20K
        Metrics: {mIoU: 42.05, mIoU(ms+flip): 42.78}
        Source: mmseg's metafile
  - Name: upernet_swin_t_ade20k
    In Collection: Swin
    Config: configs/upernet_swin_t_ade20k.py
    Weights: https://download.openmmlab.com/mmsegmentation/v0.5/swin/upernet_swin_tiny_patch4_window7_512x512_160k_ade20k_pretrain_224x224_1K/upernet_swin_tiny_patch4_window7_512x512_160k_ade20k_pretrain_224x224_1K_20210531_112542-e380ad3e.pth
    Weights File:
      Licence: Apache-2.0
      Metrics: {mIoU: 44.41, mIoU(ms+flip): 45.79}
      Source: mmseg's metafile
    Metadata:
      Parameters: 59941862
      FLOPs: 943174000000
      Tables: [ade20k]
      Starts From: swin_t_imagenet
    Results:
      - Task: Semantic Segmentation
        Dataset: ADE20K
        Metrics: {mIoU: 44.51, mIoU(ms+flip): 45.81, Parameters: 60000000, FLOPs: 945000000000}
        Source: README of SwinTransformer/Swin-Transformer-Semantic-Segmentation
  - Name: upernet_shift_t_light_ade20k
    In Collection: ShiftViT
    Config: configs/upernet_shift_t_light_ade20k.py
    Metadata:
      Parameters: 51261836
      FLOPs: 907298000000
      Tables: [ade20k]
      Starts From: shift_t_light_imagenet
    Results:
      - Task: Semantic Segmentation
        Dataset: ADE20K
        Metrics: {mIoU: null, mIoU(ms+flip): null}
  - Name: upernet_shift_t_ade20k
    In Collection: ShiftViT
    Config: configs/upernet_shift_t_ade20k.py
    Metadata:
      Parameters: 60220172
      FLOPs: 941121000000
      Tables: [ade20k]
      Starts From: shift_t_imagenet
    Results:
      - Task: Semantic Segmentation
        Dataset: ADE20K
        Metrics: {mIoU: 46.3, mIoU(ms+flip): null}
        Source: Papers with Code, which does not give the test scale
  - Name: upernet_swin_s_ade20k
    In Collection: Swin
    Config: configs/upernet_swin_s_ade20k.py
    Weights: https://download.openmmlab.com/mmsegmentation/v0.5/swin/upernet_swin_small_patch4_window7_512x512_160k_ade20k_pretrain_224x224_1K/upernet_swin_small_patch4_window7_512x512_160k_ade20k_pretrain_224x224_1K_20210526_192015-ee2fff1c.pth
    Weights File:
      Licence: Apache-2.0
      Metrics: {mIoU: 47.72, mIoU(ms+flip): 49.24}
      Source: mmseg's metafile
    Metadata:
      Parameters: 81259766
      FLOPs: 1035216000000
      Tables: [ade20k]
      Starts From: swin_s_imagenet
    Results:
      - Task: Semantic Segmentation
        Dataset: ADE20K
        Metrics: {mIoU: 47.64, mIoU(ms+flip): 49.47, Parameters: 81000000, FLOPs: 1038000000000}
        Source: README of SwinTransformer/Swin-Transformer-Semantic-Segmentation
  - Name: upernet_shift_s_light_ade20k
    In Collection: ShiftViT
    Config: configs/upernet_shift_s_light_ade20k.py
    Metadata:
      Parameters: 65449868
      FLOPs: 965280000000
      Tables: [ade20k]
      Starts From: shift_s_light_imagenet
    Results:
      - Task: Semantic Segmentation
        Dataset: ADE20K
        Metrics: {mIoU: null, mIoU(ms+flip): null}
  - Name: upernet_shift_s_ade20k
    In Collection: ShiftViT
    Config: configs/upernet_shift_s_ade20k.py
    Metadata:
      Parameters: 81957644
      FLOPs: 1028094000000
      Tables: [ade20k]
      Starts From: shift_s_imagenet
    Results:
      - Task: Semantic Segmentation
        Dataset: ADE20K
        Metrics: {mIoU: 47.8, mIoU(ms+flip): null}
        Source: Papers with Code, which does not give the test scale
  - Name: upernet_swin_b_ade20k
    In Collection: Swin
    Config: configs/upernet_swin_b_ade20k.py
    Weights: https://download.openmmlab.com/mmsegmentation/v0.5/swin/upernet_swin_base_patch4_window7_512x512_160k_ade20k_pretrain_224x224_1K/upernet_swin_base_patch4_window7_512x512_160k_ade20k_pretrain_224x224_1K_20210526_192340-593b0e13.pth
    Weights File:
      Licence: Apache-2.0
      Metrics: {mIoU: 47.99, mIoU(ms+flip): 49.57}
      Source: mmseg's metafile
    Metadata:
      Parameters: 121279716
      FLOPs: 1183439000000
      Tables: [ade20k]
      Starts From: swin_b_imagenet
    Results:
      - Task: Semantic Segmentation
        Dataset: ADE20K
        Metrics: {mIoU: 48.13, mIoU(ms+flip): 49.72, Parameters: 121000000, FLOPs: 1188000000000}
        Source: README of SwinTransformer/Swin-Transformer-Semantic-Segmentation
  - Name: upernet_shift_b_light_ade20k
    In Collection: ShiftViT
    Config: configs/upernet_shift_b_light_ade20k.py
    Metadata:
      Parameters: 93220268
      FLOPs: 1061487000000
      Tables: [ade20k]
      Starts From: shift_b_light_imagenet
    Results:
      - Task: Semantic Segmentation
        Dataset: ADE20K
        Metrics: {mIoU: null, mIoU(ms+flip): null}
  - Name: upernet_shift_b_ade20k
    In Collection: ShiftViT
    Config: configs/upernet_shift_b_ade20k.py
    Metadata:
      Parameters: 122537900
      FLOPs: 1173156000000
      Tables: [ade20k]
      Starts From: shift_b_imagenet
    Results:
      - Task: Semantic Segmentation
        Dataset: ADE20K
        Metrics: {mIoU: 47.9, mIoU(ms+flip): null}
        Source: Papers with Code, which does not give the test scale
  - Name: deit_t_imagenet
    In Collection: Attention removal
    Config: configs/attention_removal/deit_t_imagenet.py
    Weights: hf://timm/deit_tiny_patch16_224.fb_in1k
    Weights File:
      SHA-256: 21d4764d94f6c3ffdb6da3581115a0a1ee2d505537d96883b540e54766407c9e
      Licence: Apache-2.0
    Metadata:
      Parameters: 5717416
      FLOPs: 1254000000
      Tables: [attention_removal]
      Trains: false
    Results:
      - Task: Image Classification
        Dataset: ImageNet-1k
        Metrics: {Top 1 Accuracy: 72.2}
        Source: The authors' repository, sihaoevery/lambda_vit
  - Name: deit_t_25_imagenet
    In Collection: Attention removal
    Config: configs/attention_removal/deit_t_25_imagenet.py
    Metadata:
      Parameters: 5271592
      FLOPs: 1122000000
      Tables: [attention_removal]
      Starts From: deit_t_imagenet
    Results:
      - Task: Image Classification
        Dataset: ImageNet-1k
        Metrics: {Top 1 Accuracy: 72.9}
        Source: The authors' repository, sihaoevery/lambda_vit
  - Name: deit_t_30_imagenet
    In Collection: Attention removal
    Config: configs/attention_removal/deit_t_30_imagenet.py
    Metadata:
      Parameters: 5122984
      FLOPs: 1078000000
      Tables: [attention_removal]
      Starts From: deit_t_imagenet
    Results:
      - Task: Image Classification
        Dataset: ImageNet-1k
        Metrics: {Top 1 Accuracy: 71.9}
        Source: The authors' repository, sihaoevery/lambda_vit
  - Name: deit_s_imagenet
    In Collection: Attention removal
    Config: configs/attention_removal/deit_s_imagenet.py
    Weights: hf://timm/deit_small_patch16_224.fb_in1k
    Weights File:
      SHA-256: 1e747b4a8d0df2cfbd3c450e8c97685d867448ab0c2ddbfb34b6885f5cb23e5b
      Licence: Apache-2.0
    Metadata:
      Parameters: 22050664
      FLOPs: 4599000000
      Tables: [attention_removal]
      Trains: false
    Results:
      - Task: Image Classification
        Dataset: ImageNet-1k
        Metrics: {Top 1 Accuracy: 79.9}
        Source: The authors' repository, sihaoevery/lambda_vit
  - Name: deit_s_25_imagenet
    In Collection: Attention removal
    Config: configs/attention_removal/deit_s_25_imagenet.py
    Metadata:
      Parameters: 20274280
      FLOPs: 4161000000
      Tables: [attention_removal]
      Starts From: deit_s_imagenet
    Results:
      - Task: Image Classification
        Dataset: ImageNet-1k
        Metrics: {Top 1 Accuracy: 80.3}
        Source: The authors' repository, sihaoevery/lambda_vit
  - Name: deit_s_30_imagenet
    In Collection: Attention removal
    Config: configs/attention_removal/deit_s_30_imagenet.py
    Metadata:
      Parameters: 19682152
      FLOPs: 4015000000
      Tables: [attention_removal]
      Starts From: deit_s_imagenet
    Results:
      - Task: Image Classification
        Dataset: ImageNet-1k
        Metrics: {Top 1 Accuracy: 79.9}
        Source: The authors' repository, sihaoevery/lambda_vit
  - Name: deit_b_imagenet
    In Collection: Attention removal
    Config: configs/attention_removal/deit_b_imagenet.py
    Weights: hf://timm/deit_base_patch16_224.fb_in1k
    Weights File:
      SHA-256: cd2da27b74ed7f68b599f16c77af3e1e80f01c75f9ad96029d22ce747a247e8e
      Licence: Apache-2.0
    Metadata:
      Parameters: 86567656
      FLOPs: 17564000000
      Tables: [attention_removal]
      Trains: false
    Results:
      - Task: Image Classification
        Dataset: ImageNet-1k
        Metrics: {Top 1 Accuracy: 81.8}
        Source: The authors' repository, sihaoevery/lambda_vit
  - Name: deit_b_40_imagenet
    In Collection: Attention removal
    Config: configs/attention_removal/deit_b_40_imagenet.py
    Metadata:
      Parameters: 74748136
      FLOPs: 14942000000
      Tables: [attention_removal]
      Starts From: deit_b_imagenet
    Results:
      - Task: Image Classification
        Dataset: ImageNet-1k
        Metrics: {Top 1 Accuracy: 81.8}
        Source: The authors' repository, sihaoevery/lambda_vit
  - Name: deit_b_50_imagenet
    In Collection: Attention removal
    Config: configs/attention_removal/deit_b_50_imagenet.py
    Metadata:
      Parameters: 72384232
      FLOPs: 14417000000
      Tables: [attention_removal]
      Starts From: deit_b_imagenet
    Results:
      - Task: Image Classification
        Dataset: ImageNet-1k
        Metrics: {Top 1 Accuracy: 81.3}
        Source: The authors' repository, sihaoevery/lambda_vit
  - Name: deit_b_40_merging_imagenet
    In Collection: Attention removal
    Config: configs/attention_removal/deit_b_40_merging_imagenet.py
    Metadata:
      Parameters: 74748136
      FLOPs: 11434000000
      Tables: [attention_removal]
      Starts From: deit_b_40_imagenet
      Trains: false
    Results:
      - Task: Image Classification
        Dataset: ImageNet-1k
        Metrics: {Top 1 Accuracy: 81.58}
        Source: The authors' repository, sihaoevery/lambda_vit
  - Name: deit_b_50_merging_imagenet
    In Collection: Attention removal
    Config: configs/attention_removal/deit_b_50_merging_imagenet.py
    Metadata:
      Parameters: 72384232
      FLOPs: 11898000000
      Tables: [attention_removal]
      Starts From: deit_b_50_imagenet
      Trains: false
    Results:
      - Task: Image Classification
        Dataset: ImageNet-1k
        Metrics: {Top 1 Accuracy: 81.28}
        Source: The authors' repository, sihaoevery/lambda_vit
  - Name: deit_b_40_cosine_imagenet
    In Collection: Attention removal
    Config: configs/attention_removal/deit_b_40_cosine_imagenet.py
    Metadata:
      Parameters: 74748136
      FLOPs: 14942000000
      Tables: [attention_removal]
      Starts From: deit_b_imagenet
    Results:
      - Task: Image Classification
        Dataset: ImageNet-1k
        Metrics: {Top 1 Accuracy: null}
  - Name: deit_b_40_uncompensated_imagenet
    In Collection: Attention removal
    Config: configs/attention_removal/deit_b_40_uncompensated_imagenet.py
    Metadata:
      Parameters: 74748136
      FLOPs: 14942000000
      Tables: [attention_removal]
      Starts From: deit_b_imagenet
    Results:
      - Task: Image Classification
        Dataset: ImageNet-1k
        Metrics: {Top 1 Accuracy: null}
  - Name: deit_b_40_cut_imagenet
    In Collection: Attention removal
    Config: configs/attention_removal/deit_b_40_cut_imagenet.py
    Metadata:
      Parameters: 74748136
      FLOPs: 14942000000
      Tables: [attention_removal]
      Starts From: deit_b_imagenet
    Results:
      - Task: Image Classification
        Dataset: ImageNet-1k
        Metrics: {Top 1 Accuracy: null}
  - Name: deit_b_cifar100
    In Collection: Attention removal
    Config: configs/attention_removal/deit_b_cifar100.py
    Metadata:
      Parameters: 85875556
      FLOPs: 17563000000
      Tables: [attention_removal]
      Starts From: deit_b_imagenet
    Results:
      - Task: Image Classification
        Dataset: CIFAR-100
        Metrics: {Top 1 Accuracy: null}
  - Name: deit_b_40_cifar100
    In Collection: Attention removal
    Config: configs/attention_removal/deit_b_40_cifar100.py
    Metadata:
      Parameters: 74056036
      FLOPs: 14941000000
      Tables: [attention_removal]
      Starts From: deit_b_40_imagenet
    Results:
      - Task: Image Classification
        Dataset: CIFAR-100
        Metrics: {Top 1 Accuracy: null}
  - Name: deit_b_linear_cifar100
    In Collection: Attention removal
    Config: configs/attention_removal/deit_b_linear_cifar100.py
    Metadata:
      Parameters: 85875556
      FLOPs: 17563000000
      Tables: [attention_removal]
      Starts From: deit_b_imagenet
    Results:
      - Task: Image Classification
        Dataset: CIFAR-100
        Metrics: {Top 1 Accuracy: null}
  - Name: deit_b_40_linear_cifar100
    In Collection: Attention removal
    Config: configs/attention_removal/deit_b_40_linear_cifar100.py
    Metadata:
      Parameters: 74056036
      FLOPs: 14941000000
      Tables: [attention_removal]
      Starts From: deit_b_40_imagenet
    Results:
      - Task: Image Classification
        Dataset: CIFAR-100
        Metrics: {Top 1 Accuracy: null}
  - Name: upernet_deit_b_ade20k
    In Collection: Attention removal
    Config: configs/attention_removal/upernet_deit_b_ade20k.py
    Metadata:
      Parameters: 144175148
      FLOPs: 2005066000000
      Tables: [attention_removal]
      Starts From: deit_b_imagenet
    Results:
      - Task: Semantic Segmentation
        Dataset: ADE20K
        Metrics: {mIoU: null, mIoU(ms+flip): null}
  - Name: upernet_deit_b_40_ade20k
    In Collection: Attention removal
    Config: configs/attention_removal/upernet_deit_b_40_ade20k.py
    Metadata:
      Parameters: 132355628
      FLOPs: 1827824000000
      Tables: [attention_removal]
      Starts From: deit_b_imagenet
    Results:
      - Task: Semantic Segmentation
        Dataset: ADE20K
        Metrics: {mIoU: null, mIoU(ms+flip): null}
  - Name: mask_rcnn_swin_t_25_coco
    In Collection: Attention removal
    Config: configs/attention_removal/mask_rcnn_swin_t_25_coco.py
    Metadata:
      Parameters: 46568343
      FLOPs: 256923000000
      Tables: [attention_removal]
      Starts From: swin_t_imagenet
    Results:
      - Task: Instance Segmentation
        Dataset: COCO
        Metrics: {box AP: null, mask AP: null}
