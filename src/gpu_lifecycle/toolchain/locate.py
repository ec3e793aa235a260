"""This module finds a program that is already installed. Nothing here downloads or builds."""

import os
import pwd
import re
import shutil
import subprocess
import sys
from pathlib import Path

from packaging.specifiers import SpecifierSet

from gpu_lifecycle.model.errors import ToolError
from gpu_lifecycle.toolchain.tools import FOR_RUNS, PROVIDER, Tool

CACHE_VARIABLE = "GPU_LIFECYCLE_CACHE"


def cache_root() -> Path:
    if chosen := os.environ.get(CACHE_VARIABLE):
        return Path(chosen).expanduser().absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "gpu-lifecycle"


def home_of(tool: Tool) -> Path:
    return cache_root() / "tools" / f"{tool.name}-{tool.version}"


def completion_mark(tool: Tool) -> Path:
    return home_of(tool) / "complete"


def plugin_folder(pulumi_home: Path | None = None) -> Path:
    home = pulumi_home or Path(os.environ.get("PULUMI_HOME") or _accounts_home() / ".pulumi")
    return home / "plugins" / f"resource-kubernetes-v{PROVIDER.version}"


def _accounts_home() -> Path:
    """Pulumi asks the user database before it reads HOME, and CI containers often set that to another folder."""
    try:
        return Path(pwd.getpwuid(os.getuid()).pw_dir)
    except KeyError:
        return Path.home()


def find(tool: Tool) -> Path | None:
    """Return the folder that holds all of the tool's programs, if there is one."""
    cached = home_of(tool) / "bin" if completion_mark(tool).exists() else None
    # What was installed stays in use, whatever appears on PATH later.
    for folder in [cached, plugin_folder()] if tool is PROVIDER else [cached or _on_path(tool)]:
        if folder and all(os.access(folder / name, os.X_OK) for name in tool.programs):
            return folder
    return None


def is_suitable(tool: Tool, file: Path) -> bool:
    try:
        printed = subprocess.run(
            [file, *tool.version_arguments],
            capture_output=True,
            text=True,
            timeout=20,
            env={**os.environ, "PULUMI_SKIP_UPDATE_CHECK": "true"},
        ).stdout
    except (OSError, subprocess.TimeoutExpired):
        return False
    version = re.search(r"\d+\.\d+(\.\d+)?", printed)
    return version is not None and version.group() in SpecifierSet(tool.suitable or "")


def _on_path(tool: Tool) -> Path | None:
    found = shutil.which(tool.programs[0])
    if not found or not tool.suitable or not is_suitable(tool, Path(found)):
        return None
    # Package managers link only the main program into PATH.
    beside = Path(found).absolute().parent
    return beside if (beside / tool.programs[-1]).exists() else Path(found).resolve().parent


def program(tool: Tool, name: str | None = None) -> Path:
    folder = find(tool)
    if folder is None:
        raise ToolError(f"{tool.name} is not installed. Run `gpu-lifecycle tools install {tool.name}`.")
    return folder / (name or tool.programs[0])


def link_plugin(pulumi_home: Path | None = None) -> None:
    """Put the provider where Pulumi looks for it. On PATH it would warn at every run."""
    target = program(PROVIDER)
    link = plugin_folder(pulumi_home) / target.name
    if not link.exists():
        link.parent.mkdir(parents=True, exist_ok=True)
        link.unlink(missing_ok=True)
        link.symlink_to(target)


def pulumi_environment() -> dict[str, str]:
    """Return the variables with which plain `pulumi` runs this package's programs and providers."""
    first = [Path(sys.executable).parent, *(program(tool).parent for tool in FOR_RUNS if tool is not PROVIDER)]
    rest = os.environ.get("PATH", os.defpath).split(os.pathsep)
    # A folder that is on PATH already keeps its place: moving /usr/bin forward would shadow much else.
    folders = [str(first[0]), *(str(folder) for folder in first[1:] if str(folder) not in rest), *rest]
    return {"PATH": os.pathsep.join(dict.fromkeys(folders)), "PULUMI_PYTHON_CMD": sys.executable}
