import sys

from shiftvit_mm.cli import main

if __name__ == "__main__":
    sys.exit(main(["check_gpu", *sys.argv[1:]]))
