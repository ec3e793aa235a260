"""A support bundle on disk: a ZIP file with one member for each answer of a snapshot."""

import json
import os
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import Any

import yaml

from gpu_lifecycle.cluster.snapshot import Snapshot
from gpu_lifecycle.model.errors import ConfigError, LifecycleError

FORMAT = 1
MANIFEST = "bundle.json"
MAX_READ_BYTES = 2**30


class Archive:
    """A support bundle that is being written."""

    def __init__(self, file: zipfile.ZipFile, syntax: str) -> None:
        self._file, self._syntax = file, syntax
        self.members: dict[str, str] = {}  # By question.

    def add(self, question: str, answer: Any) -> None:
        if question.startswith("logs/"):
            suffix, text = "log", answer
        elif self._syntax == "yaml":
            suffix, text = "yaml", yaml.dump(answer, Dumper=yaml.CSafeDumper, sort_keys=False, allow_unicode=True)
        else:
            suffix, text = "json", json.dumps(answer, indent=1)
        self.members[question] = f"{question}.{suffix}"
        self._file.writestr(self.members[question], text)

    def seal(self, snapshot: Snapshot, failures: dict[str, str], **about: Any) -> None:
        answers = {question: self.members[question] for question in sorted(snapshot.answers)}
        head = {"format": FORMAT, "takenAt": snapshot.taken_at.isoformat(), **about}
        gaps = {"failures": failures, "unconverted": sorted(snapshot.unconverted)}
        self._file.writestr(MANIFEST, json.dumps({**head, **gaps, "answers": answers}, indent=1))


@contextmanager
def new_bundle(path: Path, syntax: str) -> Iterator[Archive]:
    """Private to its owner, never over another file, and gone again if it could not be finished."""
    try:
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    except OSError as error:
        raise ConfigError(f"Cannot create {path}: {error.strerror}. Name another file with --to.") from error
    try:
        with os.fdopen(descriptor, "wb") as raw, zipfile.ZipFile(raw, "w", zipfile.ZIP_DEFLATED) as file:
            yield Archive(file, syntax)
    except BaseException as error:
        path.unlink()
        if isinstance(error, OSError):
            raise LifecycleError(
                f"Could not write {path}: {error.strerror}. Free up disk space, and run again."
            ) from error
        raise


@contextmanager
def trusting(path: Path) -> Iterator[None]:
    """While a bundle is read, an object of the wrong shape is the file's fault."""
    try:
        yield
    except (
        OSError,
        zipfile.BadZipFile,
        zlib.error,
        yaml.YAMLError,
        LookupError,
        TypeError,
        ValueError,
        AttributeError,
        RuntimeError,
    ) as error:
        reason = f"{type(error).__name__}: {str(error)[:200]}"
        raise ConfigError(
            f"{path} is not a complete bundle ({reason}). Create one with `gpu-lifecycle bundle`."
        ) from error


def read_bundle(path: Path) -> tuple[Snapshot, str]:
    """The snapshot, and the context that it was taken with. Nothing is unpacked to disk."""
    with trusting(path), zipfile.ZipFile(path) as file:
        left = MAX_READ_BYTES

        def read(member: str) -> Any:
            nonlocal left
            left -= file.getinfo(member).file_size
            if left < 0:
                raise ConfigError(f"{path} unpacks to more than the limit of 1 GiB. Bundle fewer nodes with --node.")
            text = file.read(member).decode()
            if member.endswith(".log"):
                return text
            return yaml.load(text, yaml.CSafeLoader) if member.endswith(".yaml") else json.loads(text)

        manifest = read(MANIFEST)
        if manifest["format"] != FORMAT:
            raise ConfigError(
                f"{path} has format {manifest['format']}, and this version reads format {FORMAT}. Upgrade "
                "gpu-lifecycle."
            )
        snapshot = Snapshot(None, datetime.fromisoformat(manifest["takenAt"]))
        snapshot.answers = {question: read(member) for question, member in manifest["answers"].items()}
        snapshot.failures, snapshot.unconverted = dict(manifest["failures"]), set(manifest.get("unconverted", ()))
        return snapshot, str(manifest["context"])
