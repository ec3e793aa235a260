"""What one command takes."""

import os
import subprocess
import sys
import time

UNITS = ("seconds", "CPU seconds", "peak MB")


def measure(command, folder):
    """Return the `UNITS`. A child's peak starts at its parent's size, so a small one is put between."""
    probe = "import resource, subprocess, sys; subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True); "
    probe += "used = resource.getrusage(resource.RUSAGE_CHILDREN); print(used.ru_utime + used.ru_stime, used.ru_maxrss)"
    variables = {**os.environ, "KUBECACHEDIR": str(folder), "PYTHONDONTWRITEBYTECODE": ""}
    started = time.monotonic()
    printed = subprocess.check_output([sys.executable, "-S", "-c", probe, *command], env=variables)
    cpu, peak = map(float, printed.split())
    return time.monotonic() - started, cpu, peak / (1e6 if sys.platform == "darwin" else 1e6 / 1024)
