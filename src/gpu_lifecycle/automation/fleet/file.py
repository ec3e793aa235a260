"""This module reads stacks/fleet.yaml, which lists the stacks, their labels, and the waves that they fall into."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated

from pydantic import BeforeValidator, Field, ValidationError, WrapValidator

from gpu_lifecycle.model.errors import ConfigError
from gpu_lifecycle.model.settings import Name, Seconds, Settings, Text
from gpu_lifecycle.model.text import some, suggest
from gpu_lifecycle.model.yamlfile import read_mapping
from gpu_lifecycle.program.project import Project, short_name
from gpu_lifecycle.program.stackfile import problems_in

_Soak = Annotated[Seconds, WrapValidator(lambda value, check: 0 if str(value) in ("0", "0s") else check(value))]
_Concurrency = Annotated[int, Field(ge=1, le=256, strict=True)]
_Choices = Annotated[list[Text], Field(min_length=1), BeforeValidator(lambda v: v if isinstance(v, list) else [v])]
_Labels = Annotated[dict[Text, Text], BeforeValidator(lambda labels: labels or {})]


class _WaveSettings(Settings):
    name: Name
    stacks: _Choices | None = None
    labels: dict[Text, _Choices] = Field(default={})
    soak: _Soak | None = None
    concurrency: _Concurrency | None = None


class _FleetSettings(Settings):
    stacks: dict[Text, _Labels] = Field(default={})
    waves: list[_WaveSettings] = Field(default=[_WaveSettings(name="all")], min_length=1)
    soak: _Soak = 0
    concurrency: _Concurrency = 4


@dataclass(frozen=True)
class Selector:
    """A selector matches stacks by any name pattern, and by any value of each label. An empty one matches all."""

    patterns: Sequence[str]
    labels: Mapping[str, Sequence[str]]

    def selects(self, stack: str, labels: Mapping[str, str]) -> bool:
        is_named = not self.patterns or any(fnmatchcase(stack, pattern) for pattern in self.patterns)
        return is_named and all(labels.get(key) in values for key, values in self.labels.items())

    def require_known(self, stacks: Mapping[str, Mapping[str, str]], origin: str) -> None:
        """Refuse a pattern or label that no stack has, or a misspelt canary would quietly join a later wave."""
        for pattern in self.patterns:
            if not any(fnmatchcase(stack, pattern) for stack in stacks):
                raise ConfigError(f"{origin}: no stack of the fleet matches '{pattern}'. {_hint(pattern, stacks)}")
        known = {f"{key}={value}" for labels in stacks.values() for key, value in labels.items()}
        for label in (f"{key}={value}" for key, values in self.labels.items() for value in values):
            if label not in known:
                raise ConfigError(f"{origin}: no stack of the fleet has the label {label}. {_hint(label, known)}")


def _hint(word: str, known: Collection[str]) -> str:
    return suggest(word, known) if known else "Add it under `stacks:` in fleet.yaml."


@dataclass(frozen=True)
class Wave:
    """A wave is a group of stacks that are updated together, then watched for `soak` seconds before the next."""

    name: str
    stacks: Sequence[str]
    soak: int
    concurrency: int


@dataclass(frozen=True)
class Fleet:
    """A fleet is the stacks of a project that a command works on, in their waves."""

    project: Project
    waves: Sequence[Wave]  # None is empty.
    labels: Mapping[str, Mapping[str, str]]
    concurrency: int

    @property
    def stacks(self) -> list[str]:
        return [stack for wave in self.waves for stack in wave.stacks]

    def keeping(self, is_kept: Callable[[str], bool]) -> "Fleet":
        waves = (replace(wave, stacks=list(filter(is_kept, wave.stacks))) for wave in self.waves)
        return replace(self, waves=[wave for wave in waves if wave.stacks])

    def selecting(self, selector: Selector, wave_names: Sequence[str]) -> "Fleet":
        selector.require_known(self.labels, "The selection")
        waves = {wave.name: wave for wave in self.waves}
        for name in set(wave_names) - waves.keys():
            raise ConfigError(f"The fleet has no wave '{name}'. {_hint(name, waves)}")
        in_waves = {stack for name in wave_names or waves for stack in waves[name].stacks}
        selected = self.keeping(lambda stack: stack in in_waves and selector.selects(stack, self.labels[stack]))
        if self.stacks and not selected.stacks:
            raise ConfigError("No stack matches all of the filters. Leave out a --stack, --label or --wave.")
        return selected

    def capped(self, most: int) -> "Fleet":
        waves = [replace(wave, concurrency=min(wave.concurrency, most)) for wave in self.waves]
        return replace(self, waves=waves, concurrency=min(self.concurrency, most))


def fleet_file(project: Project) -> Path:
    return project.stack_folder / "fleet.yaml"


def read_fleet(project: Project) -> Fleet:
    file = fleet_file(project)
    if not file.exists():
        raise ConfigError(
            f"There is no {file}. Create one that lists the fleet's stacks, such as `stacks: {{prod-1: {{}}}}`."
        )
    try:
        settings = _FleetSettings.model_validate(read_mapping(file))
    except ValidationError as error:
        raise ConfigError(f"{file}: {problems_in(error)}") from None
    for noun, names in (("stack", map(short_name, settings.stacks)), ("wave", (w.name for w in settings.waves))):
        for name in (name for name, times in Counter(names).items() if times > 1):
            raise ConfigError(f"{file}: the {noun} '{name}' is listed twice. Keep one.")
    for stack in settings.stacks:
        project.require_stack_file(stack)
    return Fleet(project, _waves(settings, file) if settings.stacks else [], settings.stacks, settings.concurrency)


def _waves(settings: _FleetSettings, file: Path) -> list[Wave]:
    waves, left = [], dict(settings.stacks)
    for wave in settings.waves:
        selector, origin = Selector(wave.stacks or (), wave.labels), f"{file}, wave {wave.name}"
        selector.require_known(settings.stacks, origin)
        members = [stack for stack, labels in left.items() if selector.selects(stack, labels)]
        is_last = wave is settings.waves[-1]
        takes_all = not wave.stacks and not wave.labels
        if takes_all and not is_last:
            raise ConfigError(
                f"{origin}: only the last wave may have no selector. Give this wave `stacks` or `labels`."
            )
        if not members and not takes_all:
            raise ConfigError(
                f"{origin}: this wave selects no stack that is not already in an earlier wave. Correct it, or remove "
                "it."
            )
        left = {stack: labels for stack, labels in left.items() if stack not in members}
        soak = wave.soak if wave.soak is not None else 0 if is_last else settings.soak
        waves.append(Wave(wave.name, members, soak, wave.concurrency or settings.concurrency))
    if left:
        raise ConfigError(
            f"{file}: no wave selects {some(left)}. Add a last wave with no selector, which takes all remaining stacks."
        )
    return [wave for wave in waves if wave.stacks]
