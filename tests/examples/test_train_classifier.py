import re
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLE = Path(__file__).parents[2] / "examples" / "train_classifier.py"
TORCHRUN = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]


@pytest.mark.parametrize(("launcher", "steps"), [([], 15), ([*TORCHRUN, "--nproc-per-node=2"], 7)])
def test_the_example_learns_from_the_demo(demo, launcher, steps):
    arguments = [sys.executable, *launcher, EXAMPLE, "--pool", demo["pool"]]
    printed = subprocess.check_output(arguments, text=True)
    losses = [float(loss) for loss in re.findall(rf": {steps} steps, loss (\S+)", printed)]
    assert len(losses) == 6
    assert losses[-1] < 0.85 * losses[0]
