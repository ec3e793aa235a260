"""`init` writes a new Pulumi project into a folder of the user's."""

import json
import os
import re
import sys
from collections.abc import Mapping
from importlib import metadata
from pathlib import Path
from string import Template
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from gpu_lifecycle.automation.roles import ROLES, role_text
from gpu_lifecycle.model.errors import ConfigError
from gpu_lifecycle.model.objects import dig
from gpu_lifecycle.model.text import some

if TYPE_CHECKING:
    from gpu_lifecycle.sandbox.handle import Sandbox

_TEMPLATES = Path(__file__).parent / "templates"
_VENV = ".venv"
_IGNORED = ("__pycache__/", "backups/", _VENV)


def init_project(folder: Path, name: str, sandbox: "Sandbox | None" = None) -> list[Path]:
    """Write the project and return its files. With `sandbox`, add a stack of the sample charts for it."""
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,99}", name):
        raise ConfigError(f"'{name}' is not a valid project name. Use letters, digits, '-', '_' and '.'.")
    virtualenv = _virtualenv(folder)
    runtime = {"name": "python", "options": {"toolchain": "pip", **({"virtualenv": virtualenv} if virtualenv else {})}}
    workflows = sorted(_TEMPLATES.glob("github/**/*.yaml"))
    files = {
        "Pulumi.yaml": _filled("project.yaml", name=name, runtime=runtime),
        "__main__.py": _filled("main.txt"),
        "stacks/Pulumi.example.yaml": _filled("example.yaml"),
        "stacks/stack.schema.json": stack_schema(),
        "stacks/values/queues.yaml": _filled("queues.yaml"),
        "stacks/fleet.yaml": _filled("fleet.yaml"),
        **{f"rbac/{role}.yaml": role_text(role) for role in ROLES},
        **{f".{path.relative_to(_TEMPLATES)}": path.read_text() for path in workflows},
    }
    if sandbox:
        from gpu_lifecycle.sandbox.handle import SAMPLE_CHARTS

        charts = SAMPLE_CHARTS / "gpustack-operator" / "charts"
        files["stacks/Pulumi.sandbox.yaml"] = _filled(
            "sandbox.yaml",
            kubeconfig=str(sandbox.kubeconfig),
            kueue=str(charts / "kueue"),
            nfd=str(charts / "node-feature-discovery"),
            nfs=str(charts / "csi-driver-nfs"),
            nvidia=str(SAMPLE_CHARTS / "gpu-operator"),
        )
    if not (folder / "requirements.txt").exists():
        files["requirements.txt"] = _requirements()
    if existing := [name for name in (*files, "Pulumi.yml") if (folder / name).exists()]:
        raise ConfigError(f"{folder} already has {some(existing)}. Nothing was written; choose another folder.")
    try:
        return _write(folder, files, link=virtualenv == _VENV)
    except OSError as error:
        raise ConfigError(f"Cannot write in {folder}: {error.strerror}. Choose another folder.") from error


def stack_schema() -> str:
    """Return the JSON Schema of a stack file, which `make docs` generates from the settings."""
    return (Path(__file__).parents[1] / "stack.schema.json").read_text(encoding="utf-8")


def _virtualenv(folder: Path) -> str:
    """Choose Pulumi.yaml's `virtualenv`: if possible `.venv`, a link that a pipeline or a colleague can replace."""
    if sys.prefix == sys.base_prefix:
        return ""
    is_taken = os.path.lexists(folder / _VENV) and (folder / _VENV).resolve() != Path(sys.prefix).resolve()
    return sys.prefix if is_taken else _VENV


def _requirements() -> str:
    """Write requirements.txt's text. It names only this copy's real source: a bare name could fetch a stranger's."""
    origin = json.loads(metadata.distribution("gpu-lifecycle").read_text("direct_url.json") or "{}")
    address = urlsplit(origin.get("url", ""))
    if dig(origin, "vcs_info", "vcs") == "git" and address.scheme != "file" and not address.password:
        return f"gpu-lifecycle @ git+{origin['url']}@{origin['vcs_info']['commit_id']}\n"
    return "# The workflows install this file. Say where they get gpu-lifecycle:\n# gpu-lifecycle @ git+URL@COMMIT\n"


def _filled(template: str, **values: object) -> str:
    quoted = {key: json.dumps(value, ensure_ascii=False) for key, value in values.items()}
    return Template((_TEMPLATES / template).read_text()).substitute(quoted)


def _write(folder: Path, files: Mapping[str, str], *, link: bool) -> list[Path]:
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(content, encoding="utf-8")
    if link and not (folder / _VENV).exists():
        (folder / _VENV).symlink_to(sys.prefix)
    ignore = folder / ".gitignore"
    lines = ignore.read_bytes().splitlines() if ignore.exists() else []
    missing = [pattern.encode() for pattern in _IGNORED if pattern.encode() not in lines]
    if missing:
        with ignore.open("ab") as file:
            file.write(b"\n".join([*([b""] if lines else []), *missing, b""]))
    return [*(folder / name for name in files), *([ignore] if missing else [])]
