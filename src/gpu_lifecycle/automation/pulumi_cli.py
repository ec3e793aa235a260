"""This module runs single `pulumi` commands whose input or output must not pass through arguments or files."""

import json
import os
import subprocess
from typing import Any

from gpu_lifecycle.model.errors import ConfigError
from gpu_lifecycle.model.settings import MASKED, StackSettings
from gpu_lifecycle.model.values import Path
from gpu_lifecycle.program.project import Project
from gpu_lifecycle.program.stackfile import PREFIX, StackConfig, load_settings, read_settings
from gpu_lifecycle.toolchain.locate import program, pulumi_environment
from gpu_lifecycle.toolchain.tools import PULUMI

_DEADLINE_SECONDS = 300


def pulumi(project: Project, stack: str, *arguments: str, stdin: str = "") -> str:
    failure = f"`pulumi {' '.join(arguments[:2])}` failed for stack {stack}"
    try:
        done = subprocess.run(
            [program(PULUMI), "--non-interactive", *arguments[:2], f"--stack={stack}", *arguments[2:]],
            cwd=project.root,
            env={**os.environ, **pulumi_environment(), "PULUMI_SKIP_UPDATE_CHECK": "true"},
            input=stdin,
            capture_output=True,
            encoding="utf-8",
            timeout=_DEADLINE_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise ConfigError(f"{failure}: no answer in {_DEADLINE_SECONDS} s. Check `pulumi whoami -v`.") from None
    if done.returncode:
        raise ConfigError(f"{failure}: {done.stderr.strip().removeprefix('error: ')}")
    return done.stdout


def decrypted_settings(project: Project, stack: str) -> tuple[StackSettings, list[str]]:
    """Return the decrypted settings, and the secret values among them."""
    config = json.loads(pulumi(project, stack, "config", "--json", "--show-secrets"))
    values, secret = {key: each["value"] for key, each in config.items()}, [k for k in config if config[k]["secret"]]
    return load_settings(project, stack, StackConfig(values, secret))


def settings_with_logins(project: Project, stack: str) -> StackSettings:
    """Read the settings with only the logins of `repositories` decrypted. Pulumi runs only if one is encrypted."""
    settings = read_settings(project, stack)
    if not any(MASKED in (each.username, each.password) for each in settings.repositories):
        return settings
    return settings.model_copy(update={"repositories": decrypted_settings(project, stack)[0].repositories})


def set_value(project: Project, stack: str, path: Path, value: Any, *, is_secret: bool = False) -> None:
    """Set one value under `addons` in the stack file. Pulumi does it, as it encrypts and keeps the comments."""
    key = f"{PREFIX}addons" + "".join(f"[{json.dumps(step)}]" for step in path)
    kind = {bool: "bool", int: "int", float: "float"}.get(type(value), "string")
    options = ["--secret" if is_secret else f"--type={kind}"]
    # Pulumi takes one newline off what it reads.
    text = (value if kind == "string" else json.dumps(value)) + "\n"
    pulumi(project, stack, "config", "set", "--path", *options, "--", key, stdin=text)
