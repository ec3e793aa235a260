"""This module writes an add-on's entry into a stack file, and has Pulumi do nothing but encrypt.

`pulumi config set` rewrites the whole file. Each time it adds blank lines to folded blocks, it drops a text's leading
line breaks, and after a text that starts with a tab it cannot read the file any more.
"""

import tempfile
from collections.abc import Collection, Sequence
from copy import deepcopy
from pathlib import Path

from gpu_lifecycle.automation.pulumi_cli import pulumi
from gpu_lifecycle.model import values
from gpu_lifecycle.model.objects import Obj
from gpu_lifecycle.model.yamlfile import parse_mapping, read_mapping, read_text
from gpu_lifecycle.model.yamltext import to_yaml, with_value
from gpu_lifecycle.program.project import Project
from gpu_lifecycle.program.stackfile import PREFIX

_ENCRYPTION_KEYS = ("secretsprovider", "encryptedkey", "encryptionsalt")


def with_entry(project: Project, stack: str, addon: str, entry: Obj, secret_paths: Collection[values.Path]) -> str:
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
    is_bare = f"{project.name}:" == PREFIX and "addons" in (document.get("config") or {})
    return with_value(text, ["config", "addons" if is_bare else f"{PREFIX}addons", addon], entry, str(file))


def _is_misread(value: object) -> bool:
    """Pulumi damages such a text even when it only reads the file, however it is quoted. An encrypted one is safe."""
    return isinstance(value, str) and "\n" in value and value[0] in "\n\t"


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
