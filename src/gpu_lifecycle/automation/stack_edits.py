"""This module writes an add-on's entry into a stack file, and has Pulumi do nothing but encrypt.

`pulumi config set` rewrites the whole file. Each time it adds blank lines to folded blocks, it drops a text's leading
line breaks, and after a text that starts with a tab it cannot read the file any more.
"""

import shutil
import tempfile
from collections.abc import Collection, Mapping, Sequence
from copy import deepcopy
from pathlib import Path

from gpu_lifecycle.automation.pulumi_cli import pulumi
from gpu_lifecycle.model import values
from gpu_lifecycle.model.errors import ConfigError
from gpu_lifecycle.model.objects import Obj
from gpu_lifecycle.model.yamlfile import parse_mapping, read_mapping, read_text
from gpu_lifecycle.model.yamltext import ABSENT, to_yaml, with_value
from gpu_lifecycle.program.project import Project
from gpu_lifecycle.program.stackfile import PREFIX

_ENCRYPTION_KEYS = ("secretsprovider", "encryptedkey", "encryptionsalt")


def with_entry(project: Project, stack: str, addon: str, entry: Obj, secret_paths: Collection[values.Path] = ()) -> str:
    """Return the stack file's text with this entry for the add-on, encrypted at these paths. Nothing is written."""
    file = project.require_stack_file(stack)
    text, entry = read_text(file), deepcopy(entry)
    paths = [path for path, value in values.leaves(entry) if path in secret_paths or _is_misread(value)]
    document = parse_mapping(text, str(file))
    if paths:
        header = {key: document[key] for key in _ENCRYPTION_KEYS if key in document}
        used, encrypted = _encrypted(project, stack, header, [values.at_path(entry, path) for path in paths])
        for path, secure in zip(paths, encrypted, strict=True):
            values.at_path(entry, path[:-1])[path[-1]] = secure
        for key in (key for key in used if used[key] != header.get(key)):
            text = with_value(text, [key], used[key], str(file))
    return with_value(text, _entry_path(project, document, addon), entry, str(file))


def without_entry(project: Project, stack: str, addon: str) -> str:
    """Return the stack file's text without the add-on. Nothing is written."""
    file = project.require_stack_file(stack)
    return with_value(read_text(file), _entry_path(project, read_mapping(file), addon), ABSENT, str(file))


def _entry_path(project: Project, document: Obj, addon: str) -> list[str]:
    config, key = document.get("config") or {}, f"{PREFIX}addons"
    if f"{project.name}:" == PREFIX and "addons" in config:
        return ["config", "addons", addon]
    if key in project.config_keys and key not in config:
        raise ConfigError(
            f"This stack takes `{key}` from Pulumi.yaml. An entry in the stack file would replace that whole list, "
            "and the next `up` would remove the other add-ons. Copy the list into the stack file first."
        )
    return ["config", key, addon]


def write_files(texts: Mapping[Path, str]) -> None:
    """Replace each file in one step, so that an interruption leaves none cut off."""
    for path, text in texts.items():
        file = path.resolve()
        draft = file.with_name(f".{file.name}.new")
        try:
            file.parent.mkdir(parents=True, exist_ok=True)
            is_crlf = file.exists() and b"\r\n" in file.read_bytes()  # Else a diff would show every line as changed.
            draft.write_text(text, encoding="utf-8", newline="\r\n" if is_crlf else "\n")
            if file.exists():
                shutil.copymode(file, draft)
            draft.replace(file)
        except OSError as error:
            raise ConfigError(f"Cannot write {path}: {error.strerror}.") from error


def _is_misread(value: object) -> bool:
    """Pulumi damages such a text even when it only reads the file, however it is quoted. An encrypted one is safe."""
    return isinstance(value, str) and "\n" in value and value[0] in "\n\t\u2028\u2029"


def _encrypted(project: Project, stack: str, header: Obj, texts: Sequence[str]) -> tuple[Obj, list[Obj]]:
    """Encrypt into a scratch file. Its header comes back too, as Pulumi makes a salt or key where there is none."""
    keys = [f"{PREFIX}secret{index}" for index in range(len(texts))]
    with tempfile.TemporaryDirectory(prefix="gpu-lifecycle-") as folder:
        scratch = Path(folder, "Pulumi.scratch.yaml")
        scratch.write_text(to_yaml({**header, "config": {}}), encoding="utf-8")
        for key, text in zip(keys, texts, strict=True):
            # Pulumi takes one newline off what it reads.
            pulumi(project, stack, "config", "set", f"--config-file={scratch}", "--secret", key, stdin=text + "\n")
        written = read_mapping(scratch)
    return {key: written[key] for key in _ENCRYPTION_KEYS if key in written}, [written["config"][key] for key in keys]
