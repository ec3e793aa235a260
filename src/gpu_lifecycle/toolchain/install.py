"""This module gets a tool from the first source that works: PATH, the official release, conda-forge or Go."""

import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from filelock import FileLock, Timeout

from gpu_lifecycle.model.errors import ToolError
from gpu_lifecycle.model.progress import say, wait_until
from gpu_lifecycle.toolchain import conda, gobuild, releases
from gpu_lifecycle.toolchain.locate import CACHE_VARIABLE, completion_mark, find, home_of, program
from gpu_lifecycle.toolchain.tools import GO, Tool

_OTHER_INSTALL_SECONDS = 3600


def install_missing(tools: Iterable[Tool], offline: Path | None = None) -> None:
    """Install the tools that cannot be found. With `offline`, that folder is the only source."""
    missing = [tool for tool in tools if not find(tool)]
    for place, tool in enumerate(missing):
        try:
            _install_once(tool, offline, missing[place + 1 :])
        except OSError as error:
            raise ToolError(
                f"Could not install {tool.name}: {error}. Set {CACHE_VARIABLE} to a writable folder with room."
            ) from error


def _install_once(tool: Tool, offline: Path | None, later: Sequence[Tool]) -> None:
    home = home_of(tool)
    home.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(f"{home}.lock")

    def other_install() -> str | None:
        try:
            lock.acquire(blocking=False)
        except Timeout:
            return "another process is installing it"
        return None

    wait_until(tool.name, other_install, _OTHER_INSTALL_SECONDS)
    try:
        if not find(tool):
            _install(tool, home, offline, later)
    finally:
        lock.release()


def _install(tool: Tool, home: Path, offline: Path | None, later: Sequence[Tool]) -> None:
    failures = []
    for source, attempt in _ways(tool, home, offline, later):
        say(f"{tool.name}: installing from {source}")
        shutil.rmtree(home, ignore_errors=True)
        try:
            attempt()
            if missing := [name for name in tool.programs if not (home / "bin" / name).exists()]:
                raise ToolError(f"it lacks {', '.join(missing)}")
        except ToolError as error:
            say(f"  {error}")
            failures.append(f"  {source}: {error}")
        else:
            completion_mark(tool).write_text(source + "\n")
            return
    by_hand = f", or put {tool.programs[0]} {tool.suitable} on PATH" if tool.suitable else ""
    advice = f"Check the {'folder' if offline else 'network'}{by_hand}."
    raise ToolError("\n".join([f"Could not install {tool.name}.", *failures, advice]))


def _ways(
    tool: Tool, home: Path, offline: Path | None, later: Sequence[Tool]
) -> Iterator[tuple[str, Callable[[], None]]]:
    if offline:
        yield str(offline), lambda: releases.install_from(offline, tool, home)
        return
    if tool.downloads and releases.releases_allowed():
        yield "the official release", lambda: releases.install_release(tool, home)
    if spec := tool.conda:
        yield "conda-forge", lambda: conda.install_package(spec, home)
    if tool.go:
        yield "Go modules", lambda: _compile(tool, home, later)


def _compile(tool: Tool, home: Path, later: Sequence[Tool]) -> None:
    say(f"  {gobuild.estimate([tool, *(each for each in later if each.go)])}")
    install_missing([GO])
    gobuild.build(tool, home, program(GO))
