import sys
from pathlib import Path

from bisector.runner.slurm.task import main

sys.exit(main(Path(sys.argv[1])))
