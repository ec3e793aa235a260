"""This module finds a Pulumi project on disk, and its stack files."""

from dataclasses import dataclass
from pathlib import Path

from gpu_lifecycle.model.errors import ConfigError
from gpu_lifecycle.model.objects import dig
from gpu_lifecycle.model.text import suggest
from gpu_lifecycle.model.yamlfile import read_mapping

_SUFFIXES = (".yaml", ".yml")


@dataclass(frozen=True)
class Project:
    """A project is a folder with a Pulumi.yaml."""

    root: Path
    name: str
    stack_folder: Path
    virtualenv: str
    config_keys: frozenset[str] = frozenset()  # The keys that Pulumi.yaml gives every stack, each with its namespace.

    @classmethod
    def around(cls, folder: Path) -> "Project":
        """Find the nearest project in or above the folder, as Pulumi does."""
        start = folder.absolute()
        candidates = (place / f"Pulumi{suffix}" for place in (start, *start.parents) for suffix in _SUFFIXES)
        file = next((path for path in candidates if path.is_file()), None)
        if file is None:
            raise ConfigError(
                f"There is no Pulumi.yaml in or above {start}. Start a project with `gpu-lifecycle init`."
            )
        settings = read_mapping(file)
        name = str(settings.get("name", ""))
        return cls(
            file.parent,
            name,
            file.parent / str(settings.get("stackConfigDir", "")),
            str(dig(settings, "runtime", "options", "virtualenv", default=".venv")),
            frozenset(key if ":" in key else f"{name}:{key}" for key in map(str, settings.get("config") or ())),
        )

    @property
    def stack_files(self) -> dict[str, Path]:
        files = (path for suffix in reversed(_SUFFIXES) for path in self.stack_folder.glob(f"Pulumi.*{suffix}"))
        return {path.stem.removeprefix("Pulumi."): path for path in files}

    def stack_file(self, stack: str) -> Path | None:
        return self.stack_files.get(short_name(stack))

    def require_stack_file(self, stack: str) -> Path:
        if file := self.stack_file(stack):
            return file
        hint = suggest(short_name(stack), self.stack_files) if self.stack_files else "Write one."
        raise ConfigError(f"There is no {self.stack_folder / f'Pulumi.{short_name(stack)}.yaml'}. {hint}")


def short_name(stack: str) -> str:
    """Return a stack's own name, such as `prod` for organization/project/prod."""
    return stack.rpartition("/")[2]
