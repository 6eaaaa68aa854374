"""Train a model, on the recipe's dataset or on yours.

The data is checked first. With --data, a config of the papers fits its initial weights, length,
batch and learning rate to it. The work dir gets best.pth, last.pth and report.html.

Example:
  shiftvit-mm train mask_rcnn_swin_t_coco --data my_dataset
"""

from argparse import ArgumentParser, BooleanOptionalAction, Namespace

from .. import options


def add_arguments(parser: ArgumentParser) -> None:
    options.add_config(parser)
    options.add_data(parser)
    options.add_work_dir(parser)
    parser.add_argument(
        "--pretrained",
        metavar="SRC",
        help="backbone or whole-model weights: a file, a zoo name, a URL, hf://owner/repo or none",
    )
    length = parser.add_mutually_exclusive_group()
    length.add_argument(
        "--epochs",
        type=int,
        metavar="N",
        help="passes over the data; the schedule stretches to them",
    )
    length.add_argument(
        "--iters", type=int, metavar="N", help="optimizer steps, in place of --epochs"
    )
    parser.add_argument(
        "--batch-size",
        type=int,
        metavar="N",
        help="images per optimizer step, over all processes; the learning rate follows",
    )
    parser.add_argument(
        "--resume",
        nargs="?",
        const=True,
        default=False,
        type=lambda value: value == "auto" or value,
        metavar="FILE",
        help="continue from the work dir's latest valid checkpoint, or from FILE",
    )
    options.add_bands(parser)
    parser.add_argument(
        "--flip",
        action=BooleanOptionalAction,
        help="mirror training images (default: as the config does, unless classes differ by side)",
    )
    options.add_image_size(parser)
    options.add_tile(parser, "if resizing would hide the objects")
    options.add_device(parser)
    options.add_amp(parser)
    parser.add_argument(
        "--auto-scale-lr",
        action="store_true",
        help="do not accumulate to the recipe's batch; scale the learning rate instead",
    )
    parser.add_argument(
        "--seed",
        type=int,
        metavar="N",
        help="for the weights, the order and the augmentation (default: 0)",
    )
    parser.add_argument(
        "--patience", type=int, metavar="N", help="stop after N validations in a row without a gain"
    )
    parser.add_argument(
        "--tracker",
        choices=("tensorboard", "wandb", "mlflow"),
        help="also log the losses and scores to this tracker",
    )
    options.add_cfg_options(parser)
    options.add_launcher(parser)


def run(args: Namespace) -> None:
    from ...apis.train import train

    result = train(
        args.config,
        data=args.data,
        work_dir=args.work_dir,
        pretrained=args.pretrained,
        epochs=args.epochs,
        iters=args.iters,
        batch_size=args.batch_size,
        resume=args.resume,
        bands=args.bands,
        flip=args.flip,
        image_size=args.image_size,
        tile=args.tile,
        device=args.device,
        amp=args.amp,
        auto_scale_lr=args.auto_scale_lr,
        launcher=args.launcher,
        seed=args.seed,
        patience=args.patience,
        tracker=args.tracker,
        cfg_options=args.cfg_options,
    )
    options.print_result(result)
