"""Kubeconfig files, merged by kubectl's rules.

The `kubernetes` library's own merge takes the current context from the last file, where kubectl takes the first, and
looks for a user's files beside the cluster's. A command would then act on another cluster than kubectl does.
"""

import json
import os
from dataclasses import dataclass, field
from pathlib import Path

from gpu_lifecycle.model.errors import ConfigError
from gpu_lifecycle.model.objects import Obj, dig
from gpu_lifecycle.model.text import suggest
from gpu_lifecycle.model.yamlfile import documents, read_text

_SECTIONS = ("cluster", "user", "context")
_FILE_KEYS = ("certificate-authority", "client-certificate", "client-key", "tokenFile")


@dataclass
class Kubeconfig:
    """The clusters, users and contexts of one or more kubeconfig files."""

    paths: str
    current_context: str = ""
    _entries: dict[tuple[str, str], Obj] = field(default_factory=dict, repr=False)

    @classmethod
    def read(cls, paths: str) -> "Kubeconfig":
        """The first file to set something wins."""
        merged = cls(paths)
        for path in map(Path, paths.split(os.pathsep)):
            parsed = (each.value for each in documents(read_text(path), str(path), strict_keys=False))
            try:
                merged._add(next(filter(None, parsed), {}), path.absolute().parent)
            except (AttributeError, KeyError, TypeError):
                raise ConfigError(f"{path} is not a valid kubeconfig. Check it with kubectl.") from None
        return merged

    @classmethod
    def parse(cls, text: str, folder: Path | None = None) -> "Kubeconfig":
        """Read a kubeconfig's content. Relative paths in it start at `folder`, or with None stay as they are."""
        parsed = cls("The kubeconfig text")
        try:
            parsed._add(next(each.value for each in documents(text, "", strict_keys=False) if each.value), folder)
        except (AttributeError, ConfigError, KeyError, StopIteration, TypeError):
            # The parser's message can quote a credential.
            raise ConfigError(
                "The kubeconfig text is not a valid kubeconfig in YAML or JSON. Check it with kubectl."
            ) from None
        return parsed

    @property
    def contexts(self) -> list[str]:
        return [name for section, name in self._entries if section == "context"]

    def minified(self, context: str) -> str:
        """Write a kubeconfig of this context alone, so that other clusters' credentials are not stored with it."""
        cluster, user = self.cluster_and_user(context)
        entries = {"cluster": cluster, "user": user, "context": {"cluster": context, "user": context}}
        sections = {f"{section}s": [{"name": context, section: entry}] for section, entry in entries.items()}
        return json.dumps(sections, default=str)

    def cluster_and_user(self, context: str) -> tuple[Obj, Obj]:
        chosen = self._entry("context", context)
        user = self._entry("user", str(chosen["user"])) if chosen.get("user") else {}
        return self._entry("cluster", str(chosen.get("cluster", ""))), user

    def _add(self, document: Obj, folder: Path | None) -> None:
        self.current_context = self.current_context or str(document.get("current-context") or "")
        for section in _SECTIONS:
            for item in document.get(f"{section}s") or []:
                entry = {**(item.get(section) or {})}
                self._entries.setdefault((section, str(item["name"])), _anchored(entry, folder) if folder else entry)

    def _entry(self, section: str, name: str) -> Obj:
        if (section, name) not in self._entries:
            names = [other for kind, other in self._entries if kind == section]
            hint = suggest(name, names) if names else "It has none."
            raise ConfigError(f"{self.paths} has no {section} '{name}'. {hint}")
        return self._entries[section, name]


def _anchored(entry: Obj, folder: Path) -> Obj:
    """A path is relative to the file that holds it. A bare command is looked for on PATH."""
    anchored = {**entry, **{key: str(folder / entry[key]) for key in _FILE_KEYS if entry.get(key)}}
    if os.sep in (command := dig(entry, "exec", "command", default="")):
        anchored["exec"] = {**entry["exec"], "command": str(folder / command)}
    return anchored
