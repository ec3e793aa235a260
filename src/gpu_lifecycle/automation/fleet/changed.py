"""`--changed-since` keeps the stacks that read a file which differs from a Git revision. In doubt, one is kept."""

import os
import subprocess
from collections.abc import Collection
from pathlib import Path

from gpu_lifecycle.automation.fleet.file import Fleet, fleet_file
from gpu_lifecycle.model.errors import ConfigError, ToolError
from gpu_lifecycle.model.progress import say
from gpu_lifecycle.program.project import Project, short_name
from gpu_lifecycle.program.stackfile import input_paths, is_whole_in_file, read_settings

_GIT_SECONDS = 120
# The program, and what pins its packages.
_READ_BY_ALL = ("*.py", "Pulumi.yaml", "Pulumi.yml", "requirements*.txt", "pyproject.toml", "*.lock")


def changed_since(fleet: Fleet, revision: str) -> Fleet:
    project = fleet.project
    root, changed = project.root.resolve(), _changed_files(project.root, revision)
    listed = set(map(short_name, fleet.labels))
    for stack, file in sorted(project.stack_files.items()):
        if stack not in listed and _touches(file, changed):
            say(f"stack {stack} has changed too, but fleet.yaml does not list it")
    is_shared = any(root in path.parents and any(map(path.match, _READ_BY_ALL)) for path in changed)
    if is_shared or _touches(fleet_file(project), changed):
        return fleet
    return fleet.keeping(lambda stack: _has_changed(project, stack, changed))


def _git(folder: Path, *arguments: str, failure: str = "") -> str:
    try:
        done = subprocess.run(["git", *arguments], cwd=folder, capture_output=True, timeout=_GIT_SECONDS)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise ToolError(f"--changed-since needs git, which did not run: {error}") from error
    if done.returncode:
        raise ConfigError(failure or f"--changed-since: git says: {done.stderr.decode(errors='replace').strip()}")
    return os.fsdecode(done.stdout).removesuffix("\n")


def _changed_files(folder: Path, revision: str) -> set[Path]:
    top = Path(_git(folder, "rev-parse", "--show-toplevel")).resolve()
    unknown = f"--changed-since: Git has no revision '{revision}'. In a shallow clone, fetch it first."
    commit = _git(top, "rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}", failure=unknown)
    names = _git(top, "diff", "--name-only", "--no-renames", "-z", commit, "--")
    names += _git(top, "ls-files", "--others", "--exclude-standard", "-z")
    return {top / name for name in names.split("\0") if name}


def _touches(path: Path, changed: Collection[Path]) -> bool:
    """Tell whether the file changed, or anything in the folder, or a link or submodule on the way to it."""
    places = {place.parent.resolve() / place.name for place in (path, *path.parents)}
    target = path.resolve()
    return any(other in places or other.is_relative_to(target) or other in target.parents for other in changed)


def _has_changed(project: Project, stack: str, changed: Collection[Path]) -> bool:
    try:
        if not is_whole_in_file(project, stack):
            return True  # Git does not see what an ESC environment gives it.
        paths = [project.require_stack_file(stack), *input_paths(project, stack, read_settings(project, stack))]
    except ConfigError:
        return True  # Its plan will say what is wrong.
    return any(_touches(path, changed) for path in paths)
