"""This module builds a tool from the Go modules pinned in gomodules/. Go's own caches make a rerun resume."""

import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from gpu_lifecycle.model.errors import ToolError
from gpu_lifecycle.model.progress import say
from gpu_lifecycle.model.text import count
from gpu_lifecycle.toolchain.tools import GoProgram, Tool

_MODULES = Path(__file__).parent / "gomodules"
_DEADLINE_SECONDS = 3600
_PROGRESS_SECONDS = 20.0
# The linker drops debug information, so the compiler need not write it. Inlining stays on, to keep the programs fast.
_FLAGS = ("-mod=readonly", "-buildvcs=false", "-trimpath", "-gcflags=all=-dwarf=false")
# The compiler collects its garbage less often, until it nears the limit.
_MEMORY = {"GOGC": "400", "GOMEMLIMIT": "2GiB"}


def estimate(tools: Sequence[Tool]) -> str:
    """Say how long the first tool takes to compile, and all of them if the others must be compiled too."""
    first, *others = tools
    text = f"Compiling {first.name} takes about {count(first.compile_minutes, 'minute')} on two cores."
    if others:
        names, minutes = ", ".join(tool.name for tool in others), sum(tool.compile_minutes for tool in tools)
        text += f" If {names} must be compiled too, expect {minutes} minutes in all."
    return f"{text} This happens once, and resumes if it is interrupted."


def build(tool: Tool, home: Path, go: Path) -> None:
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
    return {**_MEMORY, **inherited, "CGO_ENABLED": "0", "GOTOOLCHAIN": "auto", "GOWORK": "off"}


def _compile(program: GoProgram, folder: Path, go: Path) -> None:
    # Listing downloads the modules. It leaves out the packages that Go's cache has already.
    listing = ["list", *_FLAGS, "-deps", "-f", "{{if .Stale}}{{.ImportPath}}{{end}}", program.package]
    total = len(_run(go, listing, program, lambda lines: f"{count(lines, 'module')} downloaded").split())

    def progress(lines: int) -> str:
        return f"{lines} of {total} packages compiled" if lines < total else "linking"

    linker = " ".join(["-s -w", *(f"-X {name}={value}" for name, value in program.variables.items())])
    target = str(folder / program.name)
    _run(go, ["build", *_FLAGS, "-v", "-ldflags", linker, "-o", target, program.package], program, progress)


def _module_folder(module: str, program: GoProgram, go: Path) -> Path:
    listing = ["list", "-mod=readonly", "-m", "-f", "{{.Dir}}", module]
    return Path(_run(go, listing, program, lambda lines: f"looking for {module}").strip())


def _run(go: Path, arguments: Sequence[str], program: GoProgram, progress: Callable[[int], str]) -> str:
    """Run Go in the program's module, and return its output. `progress` is given the number of lines on stderr."""
    with tempfile.TemporaryDirectory(prefix="gpu-lifecycle-go-") as scratch:
        log = Path(scratch, "log")
        with log.open("wb") as errors:
            process = subprocess.Popen(
                [go, *arguments],
                cwd=_MODULES / program.module,
                env=_environment(),
                stdout=subprocess.PIPE,
                stderr=errors,
                text=True,
            )
        with process:
            try:
                output = _watch(process, program.name, lambda: progress(log.read_bytes().count(b"\n")))
            finally:
                process.kill()
        if process.returncode:
            last_lines = log.read_text(errors="replace").splitlines()[-8:]
            raise ToolError(f"`go {arguments[0]}` of {program.name} failed:\n" + "\n".join(last_lines))
    return output


def _watch(process: subprocess.Popen[str], name: str, progress: Callable[[], str]) -> str:
    started = time.monotonic()
    while time.monotonic() - started < _DEADLINE_SECONDS:
        try:
            return process.communicate(timeout=_PROGRESS_SECONDS)[0]
        except subprocess.TimeoutExpired:
            say(f"  {name}: {progress()} after {time.monotonic() - started:.0f} s")
    raise ToolError(f"compiling {name} took longer than {_DEADLINE_SECONDS // 60} minutes")
