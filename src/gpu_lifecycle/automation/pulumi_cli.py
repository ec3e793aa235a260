"""This module runs single `pulumi` commands whose input or output must not pass through arguments or files."""

import json
import os
import subprocess

from gpu_lifecycle.model.errors import ConfigError
from gpu_lifecycle.model.settings import MASKED, StackSettings
from gpu_lifecycle.plan.secrets import Secrets
from gpu_lifecycle.program.project import Project
from gpu_lifecycle.program.stackfile import StackConfig, is_whole_in_file, load_settings, read_settings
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
        raise ConfigError(
            f"{failure}: Pulumi did not answer within {_DEADLINE_SECONDS} s. Check `pulumi whoami -v`."
        ) from None
    if done.returncode:
        raise ConfigError(f"{failure}: {done.stderr.strip().removeprefix('error: ')}")
    return done.stdout


def decrypted_settings(project: Project, stack: str) -> tuple[StackSettings, list[str]]:
    """Return the decrypted settings, and the secret values among them."""
    # With --show-secrets, Pulumi also opens the stack's ESC environments.
    config = json.loads(pulumi(project, stack, "config", "--json", "--show-secrets"))
    values, secret = {key: each["value"] for key, each in config.items()}, [k for k in config if config[k]["secret"]]
    return load_settings(project, stack, StackConfig(values, secret))


def early_settings(project: Project, stack: str) -> StackSettings | None:
    """Check the settings before Pulumi is started, if the stack file has them all. The program checks any others."""
    return read_settings(project, stack) if is_whole_in_file(project, stack) else None


def masked_settings(project: Project, stack: str) -> StackSettings:
    """Return the settings from wherever Pulumi takes them. Secrets in `values` and `objects` read as "[secret]".

    If the stack file has them all, Pulumi is not asked, so that no backend or passphrase is needed.
    """
    if settings := early_settings(project, stack):
        return settings
    try:
        settings, secrets = decrypted_settings(project, stack)
    except ConfigError as error:
        if "no stack named" not in str(error):
            raise
        project.require_stack_file(stack)
        advice = (
            "This stack's settings can be read only through Pulumi. Create the stack first, with `pulumi stack init "
            f"{stack}`."
        )
        raise ConfigError(f"{error}. {advice}") from None
    mask = Secrets(secrets).masked
    addons = {
        name: addon.model_copy(update={"values": mask(addon.values), "objects": mask(addon.objects)})
        for name, addon in settings.addons.items()
    }
    return settings.model_copy(update={"addons": addons})


def settings_with_logins(project: Project, stack: str) -> StackSettings:
    """Return the masked settings, but with the logins of `repositories` decrypted."""
    settings = masked_settings(project, stack)
    if not any(MASKED in (each.username, each.password) for each in settings.repositories):
        return settings
    return settings.model_copy(update={"repositories": decrypted_settings(project, stack)[0].repositories})
