"""This module builds a tool from the Go modules pinned in gomodules/. Go's own caches make a rerun resume."""

import json
import os
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

from gpu_lifecycle.model.errors import ToolError
from gpu_lifecycle.model.progress import say
from gpu_lifecycle.toolchain.tools import GoProgram, Tool

_MODULES = Path(__file__).parent / "gomodules"
_DEADLINE_SECONDS = 3600
_PROGRESS_SECONDS = 20


def build(tool: Tool, home: Path, go: Path) -> None:
    say(
        f"  about to compile {tool.name}: up to {tool.compile_minutes} minutes on two cores, once. "
        "If interrupted, it resumes."
    )
    folder = home / "bin"
    folder.mkdir(parents=True, exist_ok=True)
    for program in tool.go:
        _compile(program, folder, go)
        for module, path in program.scripts:
            script = folder / Path(path).name
            shutil.copyfile(_module_folder(module, program, go) / path, script)
            script.chmod(0o755)


def _environment() -> dict[str, str]:
    inherited = {key: value for key, value in os.environ.items() if key not in ("GOROOT", "GOOS", "GOARCH")}
    return {**inherited, "CGO_ENABLED": "0", "GOTOOLCHAIN": "auto", "GOWORK": "off"}


def _compile(program: GoProgram, folder: Path, go: Path) -> None:
    flags = " ".join(["-s -w", *(f"-X {name}={value}" for name, value in program.variables.items())])
    command = [str(go), "build", "-v", "-mod=readonly", "-buildvcs=false", "-trimpath", "-ldflags", flags]
    command += ["-o", str(folder / program.name), program.package]
    with tempfile.NamedTemporaryFile() as log:
        process = subprocess.Popen(command, cwd=_MODULES / program.module, env=_environment(), stdout=log, stderr=log)
        try:
            _watch(process, program.name, Path(log.name))
        finally:
            process.kill()
            process.wait()
        if process.returncode:
            last_lines = Path(log.name).read_text(errors="replace").splitlines()[-8:]
            raise ToolError(f"`go build` of {program.name} failed:\n" + "\n".join(last_lines))


def _watch(process: subprocess.Popen[bytes], name: str, log: Path) -> None:
    started = time.monotonic()
    while (elapsed := time.monotonic() - started) < _DEADLINE_SECONDS:
        try:
            process.wait(_PROGRESS_SECONDS)
            return
        except subprocess.TimeoutExpired:
            steps = log.read_bytes().count(b"\n")
            say(f"  {name}: {steps} downloads and packages done after {elapsed + _PROGRESS_SECONDS:.0f} s")
    raise ToolError(f"compiling {name} took longer than {_DEADLINE_SECONDS // 60} minutes")


def _module_folder(module: str, program: GoProgram, go: Path) -> Path:
    listed = subprocess.run(
        [go, "list", "-mod=readonly", "-m", "-json", module],
        cwd=_MODULES / program.module,
        env=_environment(),
        capture_output=True,
        text=True,
        timeout=300,
    )
    if listed.returncode:
        raise ToolError(f"Go could not find {module}: {listed.stderr.strip()}")
    return Path(json.loads(listed.stdout)["Dir"])
