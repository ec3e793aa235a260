"""A command starts quickly only as long as it imports no large library that it does not need."""

import subprocess
import sys

# Commands import their modules only when they run, so this imports all that one could, but for the sandbox and demo.
IMPORT_EVERY_COMMAND = """
import importlib, pathlib, sys, gpu_lifecycle
root = pathlib.Path(gpu_lifecycle.__file__).parent
for path in root.rglob("*.py"):
    parts = path.relative_to(root).with_suffix("").parts
    if parts[0] not in ("sandbox", "__main__") and parts != ("automation", "demo"):
        importlib.import_module(".".join(["gpu_lifecycle", *parts]).removesuffix(".__init__"))
print(*sys.modules)
"""


def test_help_loads_none_of_the_large_libraries():
    command = [sys.executable, "-X", "importtime", "-m", "gpu_lifecycle", "--help"]

    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr

    loaded = {line.rpartition("|")[2].strip() for line in imports.splitlines()}
    assert "click" in loaded
    assert loaded.isdisjoint({"pulumi", "pydantic", "grpc", "urllib3", "yaml", "cryptography"})


def test_no_command_pays_for_the_libraries_of_the_sandbox_and_of_tool_installs():
    done = subprocess.run([sys.executable, "-c", IMPORT_EVERY_COMMAND], capture_output=True, text=True, check=True)

    loaded = set(done.stdout.split())
    assert {"gpu_lifecycle.doctor.diagnose", "gpu_lifecycle.toolchain.conda"} <= loaded
    assert loaded & {"rattler", "trustme", "kubernetes"} == set()
