"""List the bundled configs, and show which have public weights.

Example:
  shiftvit-mm configs mask_rcnn
"""

from argparse import ArgumentParser, Namespace


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("text", nargs="?", default="", help="list only names that contain this")


def run(args: Namespace) -> None:
    from ...checkpoint.zoo import model_of_config
    from ...utils.config_files import list_configs
    from ...utils.paths import CONFIG_ROOT

    names = [name for name in list_configs() if args.text in name]
    for name in names:
        model = model_of_config(CONFIG_ROOT / f"{name}.py")
        if model and model.address:
            scores = ", ".join(f"{metric} {score}" for metric, score in model.scores.items())
            print(f"{name:{max(map(len, names))}}  weights (publisher's {scores})")
        else:
            print(name)
