"""Run `train` or `test` on several GPUs, or on several CPU processes.

On several machines, run it on each, with the same options but for --node-rank.

Example:
  shiftvit-mm launch 8 train mask_rcnn_swin_t_coco --data my_dataset
"""

from argparse import REMAINDER, ArgumentParser, Namespace


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--nodes", type=int, default=1, metavar="N", help="machines (default: 1)")
    add("--node-rank", type=int, default=0, metavar="I", help="this machine's number, from 0")
    add("--master-addr", default="127.0.0.1", metavar="HOST", help="machine 0's address")
    add(
        "--port",
        type=int,
        help="machine 0's port (default: 29500, or a free one on a single machine)",
    )
    add("processes", type=int, metavar="GPUS", help="processes on this machine")
    add("command", choices=["train", "test"], help="the command that each process runs")
    add("arguments", nargs=REMAINDER, help="passed on to the command")


def run(args: Namespace) -> int:
    from ...engine.torchrun import launch

    return launch(
        args.processes,
        [args.command, *args.arguments],
        nodes=args.nodes,
        node_rank=args.node_rank,
        master_addr=args.master_addr,
        port=args.port,
    )
