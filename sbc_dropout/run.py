"""`python -m sbc_dropout.run EXPERIMENT.yaml` is `sbc-dropout run EXPERIMENT.yaml`."""

import sys

from sbc_dropout.cli import main

if __name__ == "__main__":
    sys.exit(main(["run", *sys.argv[1:]]))
