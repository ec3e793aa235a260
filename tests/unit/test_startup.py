"""`--help` is quick only as long as it imports nothing heavy."""

import subprocess
import sys


def test_help_loads_none_of_the_large_libraries():
    command = [sys.executable, "-X", "importtime", "-m", "gpu_lifecycle", "--help"]

    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr

    loaded = {line.rpartition("|")[2].strip() for line in imports.splitlines()}
    assert "click" in loaded
    assert loaded.isdisjoint({"pulumi", "pydantic", "grpc", "urllib3", "yaml", "cryptography"})
