import sys

from shiftvit_mm.cli import main

if __name__ == "__main__":
    sys.exit(main(["benchmark_removal", *sys.argv[1:]]))
