"""This module turns a stack's configuration, and the profiles that it `extends`, into validated settings."""

import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from gpu_lifecycle.catalog import CATALOG
from gpu_lifecycle.charts.manifests import read_values
from gpu_lifecycle.model.errors import ConfigError
from gpu_lifecycle.model.objects import Obj, dig
from gpu_lifecycle.model.settings import MASKED, REMOVED, StackSettings
from gpu_lifecycle.model.text import suggest
from gpu_lifecycle.model.values import leaves, merge
from gpu_lifecycle.plan.secrets import Secrets
from gpu_lifecycle.program.project import Project

PREFIX = "gpu-lifecycle:"
_TYPO_LIKENESS = 0.8
_KEYS = ("extends", *(field.alias or name for name, field in StackSettings.model_fields.items()))


@dataclass(frozen=True)
class StackConfig:
    """This is a stack's configuration as Pulumi hands it over: decrypted, with objects as JSON text."""

    values: Mapping[str, str]
    secret_keys: Collection[str] = ()


def engine_config() -> StackConfig:
    """Return the configuration of the Pulumi program that is running."""
    from pulumi.runtime import config

    values = {**config.get_config_env(), **config.CONFIG.get()}
    return StackConfig(values, {*config.get_config_secret_keys_env(), *filter(config.is_config_secret, values)})


def load_settings(project: Project, stack: str, config: StackConfig) -> tuple[StackSettings, list[str]]:
    """Return the validated settings, and the secret values among them."""
    file = project.stack_file(stack)
    origin = str(file or f"The configuration of stack {stack}")
    given = _own_keys({key: _decoded(text) for key, text in config.values.items()}, project, origin)
    written = _written(file, project) if file else {}
    encrypted = {key: value for key, value in given.items() if PREFIX + key in config.secret_keys}
    secrets = list(_secret_leaves(encrypted, written))
    return _with_cluster(given, project, origin, Secrets(secrets)), secrets


def read_settings(project: Project, stack: str) -> StackSettings:
    """Read the settings from the files alone, with no Pulumi and no passphrase. Secrets read as "[secret]"."""
    file = project.require_stack_file(stack)
    return _with_cluster(_masked(_written(file, project)), project, str(file), Secrets())


def is_whole_in_file(project: Project, stack: str) -> bool:
    """Tell whether the stack file has all of the settings. Pulumi also takes them from Pulumi.yaml and from ESC."""
    file = project.stack_file(stack)
    if file is None or read_values(file).get("environment"):
        return False
    return {key.removeprefix(PREFIX) for key in project.config_keys if key.startswith(PREFIX)} <= _written(
        file, project
    ).keys()


def _with_cluster(given: Obj, project: Project, origin: str, secrets: Secrets) -> StackSettings:
    """A stack with no key of ours has a program of its own, which names the cluster."""
    settings = validated(given, project, origin, secrets)
    if given and not settings.cluster:
        raise ConfigError(f"{origin}: {PREFIX}cluster: this is required. Add it")
    return settings


def input_paths(project: Project, stack: str, settings: StackSettings) -> list[Path]:
    """List the profiles, values, objects, manifests and charts that a stack file refers to. Some are folders."""

    def profiles(layer: Obj) -> Iterator[Path]:
        for path in (project.root / Path(name).expanduser() for name in _extends(layer, stack)):
            yield from (path, *profiles(_profile(path)))

    sources = [
        project.root / Path(name).expanduser()
        for addon in settings.addons.values()
        for name in (*addon.values_files, *addon.objects, addon.manifests, addon.is_local_chart and addon.chart)
        if name and isinstance(name, str)
    ]
    file = project.stack_file(stack)
    return [*profiles(_written(file, project) if file else {}), *sources]


def inherited_addons(project: Project, stack: str) -> Collection[str]:
    file = project.require_stack_file(stack)
    extends = _written(file, project).get("extends")
    return list(_with_profiles({"extends": extends}, project, str(file)).get("addons") or ())


def _decoded(text: str) -> Any:
    try:
        return json.loads(text) if text.startswith(("{", "[")) else text or None
    except ValueError:
        return text


def _written(path: Path, project: Project) -> Obj:
    """Return our keys as the stack file has them, without their prefix."""
    document = read_values(path)
    # Pulumi ignores them there, and a stack without add-ons removes everything.
    if stray := [key for key in document if key.removeprefix(PREFIX) in _KEYS or key.startswith(PREFIX)]:
        raise ConfigError(f"{path}: `{stray[0]}` is outside `config:`. Indent it under that key.")
    section = document.get("config") or {}
    if not isinstance(section, dict):
        raise ConfigError(f"{path}: `config` must be a mapping of `{PREFIX}` keys.")
    return _own_keys(section, project, str(path))


def _own_keys(config: Mapping[str, Any], project: Project, origin: str) -> Obj:
    qualified = {key if ":" in key else f"{project.name}:{key}": value for key, value in config.items()}
    own = {key.removeprefix(PREFIX): value for key, value in qualified.items() if key.startswith(PREFIX)}
    for key in own.keys() - _KEYS:
        raise ConfigError(f"{origin}: unknown key '{PREFIX}{key}'. {suggest(key, _KEYS)}")
    for key in qualified:
        name = key.rpartition(":")[2]
        if name in ("addons", "extends") and name not in own:
            raise ConfigError(f"{origin}: '{key}' would be ignored. Did you mean '{PREFIX}{name}'?")
    return own


def _secret_leaves(encrypted: Obj, written: Obj) -> Iterator[str]:
    """Yield the secret values. Pulumi marks a whole key as secret, but a leaf that the file shows is public."""
    shown = {path for path, _ in leaves(written)}
    for path, value in leaves(encrypted):
        is_marked = (*path, "secure") in shown
        if value and isinstance(value, str) and (is_marked or (path not in shown and "values" in path)):
            yield value


def _masked(value: Any) -> Any:
    if isinstance(value, dict):
        return MASKED if value.keys() == {"secure"} else {key: _masked(child) for key, child in value.items()}
    return [_masked(child) for child in value] if isinstance(value, list) else value


def _extends(settings: Obj, origin: str) -> list[str]:
    names = settings.get("extends") or []
    names = [names] if isinstance(names, str) else names
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise ConfigError(f"{origin}: `extends` must be a list of paths.")
    return names


def _with_profiles(settings: Obj, project: Project, origin: str, trail: Sequence[Path] = ()) -> Obj:
    layers = []
    for path in ((project.root / Path(name).expanduser()).resolve() for name in _extends(settings, origin)):
        if path in trail:
            raise ConfigError(f"{origin}: `extends` leads back to {path}. Remove one of the links.")
        layers.append(_with_profiles(_profile(path), project, str(path), [*trail, path]))
    below = merge(*layers)
    own = {key: value for key, value in settings.items() if key != "extends" and value is not None}
    merged = merge(below, own)
    if isinstance(merged.get("addons"), dict):
        # Null drops a profile's add-on. Anywhere else it is an entry left unfinished, which fails validation.
        inherited = below["addons"] if isinstance(below.get("addons"), dict) else {}
        merged["addons"] = {k: v or {} for k, v in merged["addons"].items() if v is not None or k not in inherited}
    return merged


def _profile(path: Path) -> Obj:
    """Read a profile, which is written like a stack file or with bare keys."""
    document = read_values(path)
    section = document["config"] if document.keys() == {"config"} and isinstance(document["config"], dict) else document
    profile = {key.removeprefix(PREFIX): value for key, value in section.items()}
    for key in profile.keys() - _KEYS:
        raise ConfigError(f"{path}: unknown key '{key}'. {suggest(key, _KEYS)}")
    if _masked(profile) != profile:
        raise ConfigError(f"{path}: Pulumi decrypts `secure:` values only in a stack file. Move them there.")
    return profile


def validated(given: Obj, project: Project, origin: str, secrets: Secrets, prefix: str = PREFIX) -> StackSettings:
    """Merge the profiles in, and validate. An error names `origin`, and puts `prefix` before the key."""
    try:
        merged = _with_profiles(given, project, origin)
        _require_sources(merged.get("addons"), f"{origin}: {prefix}addons")
        settings = StackSettings.model_validate(merged)
    except ValidationError as error:
        raise ConfigError(secrets.redact(f"{origin}: {problems_in(error, prefix)}")) from None
    _require_known_waivers(settings, f"{origin}: {prefix}allow")
    return settings


def _require_sources(addons: Any, origin: str) -> None:
    """A name outside the catalog is a slip of the keyboard, unless it comes with a chart."""
    for name, addon in addons.items() if isinstance(addons, dict) else ():
        if name in CATALOG.listable:
            continue
        if name in CATALOG:
            raise ConfigError(
                f"{origin}.{name}: that name is reserved for a subchart of another add-on. Choose another."
            )
        is_external = dig(addon, "external") and not looks_built_in(str(name))
        if not (is_external or dig(addon, "chart") or dig(addon, "manifests")):
            hint = suggest(str(name), CATALOG.listable)
            raise ConfigError(
                f"{origin}.{name}: unknown add-on '{name}'. {hint} Any other add-on needs `chart` or `manifests`."
            )


def looks_built_in(name: str) -> bool:
    return bool(get_close_matches(name, CATALOG.listable, cutoff=_TYPO_LIKENESS))


def _require_known_waivers(settings: StackSettings, origin: str) -> None:
    """An add-on that has been dropped is no longer listed, so a waiver of its removal can have any name."""
    known = [*CATALOG, *settings.addons]
    for index, each in enumerate(settings.allow):
        if each.addon not in known and each.version != REMOVED:
            raise ConfigError(f"{origin}.{index}.addon: unknown add-on '{each.addon}'. {suggest(each.addon, known)}")


def problems_in(error: ValidationError, prefix: str = "") -> str:
    return "\n  ".join(
        f"{prefix}{'.'.join(str(part) for part in problem['loc'] if part != '[key]')}: "
        + _PLAINER.get(problem["type"], problem["msg"].removeprefix("Value error, "))
        for problem in error.errors()
    ).removeprefix(": ")


_PLAINER = {
    "missing": "this is required. Add it",
    "model_type": "this must be a mapping (`key: value`)",
    "dict_type": "this must be a mapping (`key: value`)",
    "list_type": "this must be a list (`[a, b]`)",
    "string_type": "this must be text. Write it in quotes",
}
