"""How long `--help` takes, beside Helm's. Run `python -m benchmarks.startup`."""

import os
import subprocess
import sys
import time
from pathlib import Path

from benchmarks.figures import ratios, spread
from gpu_lifecycle.toolchain.locate import program
from gpu_lifecycle.toolchain.tools import HELM

ROUNDS = 21


def seconds(command):
    variables = {**os.environ, "PYTHONDONTWRITEBYTECODE": "", "KUBECONFIG": os.devnull}
    started = time.monotonic()
    subprocess.run([command, "--help"], stdout=subprocess.DEVNULL, env=variables, check=True)
    return time.monotonic() - started


def main():
    programs = (Path(sys.executable).with_name("gpu-lifecycle"), program(HELM))
    rounds = [list(map(seconds, programs)) for _ in range(ROUNDS)]
    ours, helm = zip(*rounds, strict=True)
    print(f"gpu-lifecycle {spread(ours, 3)} s, Helm {spread(helm, 3)} s, ratio {spread(ratios(ours, helm), 1)}")


if __name__ == "__main__":
    main()
