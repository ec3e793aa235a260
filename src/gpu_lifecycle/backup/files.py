"""This module saves custom resources before they are deleted, as private files that `kubectl create -f` also reads."""

import json
import os
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from gpu_lifecycle.model.errors import ConfigError, LifecycleError
from gpu_lifecycle.model.findings import Finding
from gpu_lifecycle.model.objects import Obj, dig, owners_of
from gpu_lifecycle.model.progress import record, say
from gpu_lifecycle.model.target import ClusterTarget
from gpu_lifecycle.model.text import count

FORMAT = 1
MAX_BACKUP_BYTES = 2**30
BACKUP_DIR_VARIABLE = "GPU_LIFECYCLE_BACKUP_DIR"
_STARTED = datetime.now(UTC)


def _chosen(target: ClusterTarget) -> str:
    return os.environ.get(BACKUP_DIR_VARIABLE) or target.backup_dir


def run_folder(target: ClusterTarget) -> Path:
    return run_folder_in(Path(_chosen(target) or "backups"), target.stack)


def run_folder_in(parent: Path, name: str) -> Path:
    return parent.expanduser().absolute() / f"{name}-{_STARTED:%Y%m%dT%H%M%SZ}"


def backup_obstacles(target: ClusterTarget) -> list[Finding]:
    folder = run_folder(target)
    existing = next(path for path in (folder, *folder.parents) if path.exists())
    if not _chosen(target) and os.environ.get("CI", "").lower() not in ("", "0", "false"):
        cause = "The variable CI is set and `backupDir` is not, so the backup would be lost with this CI runner."
    elif not existing.is_dir() or not os.access(existing, os.W_OK):
        cause = f"{existing} is not a writable folder."
    else:
        return []
    fix = f"Name a folder on persistent storage with `backupDir` or, for a destroy, {BACKUP_DIR_VARIABLE}."
    return [Finding("no-backup", "This run needs a backup and has nowhere to keep it", cause, fix)]


def write_backup(target: ClusterTarget, folder: Path, name: str, objects: Sequence[Obj]) -> Path:
    about = {
        "format": FORMAT,
        "clusterUid": target.cluster_uid,
        "stack": target.stack,
        "savedAt": datetime.now(UTC).isoformat(),
    }
    document = {"apiVersion": "v1", "kind": "List", "backup": about, "items": [_portable(obj) for obj in objects]}
    try:
        folder.mkdir(parents=True, exist_ok=True, mode=0o700)
        # Made with mode 0600, and given its suffix only when it is whole.
        handle, part = tempfile.mkstemp(dir=folder, prefix=f"{name}-", suffix=".part")
        try:
            with os.fdopen(handle, "w") as file:
                json.dump(document, file, indent=1)
                file.flush()
                os.fsync(file.fileno())
            path = Path(part).replace(Path(part).with_suffix(".json"))
        finally:
            Path(part).unlink(missing_ok=True)
    except OSError as error:
        raise LifecycleError(
            f"Could not write a backup in {folder}: {error.strerror}. The objects to be backed up were not changed. "
            f"Free up disk space, or name another folder. For `up` or `destroy`, set {BACKUP_DIR_VARIABLE}."
        ) from error
    say(f"backup {count(len(objects), 'object')} saved in {path}")
    record(backup=str(path))
    return path


def _portable(obj: Obj) -> Obj:
    metadata = {key: value for key, value in obj["metadata"].items() if key not in ("managedFields", "resourceVersion")}
    return {**obj, "metadata": metadata}


@dataclass(frozen=True)
class Backup:
    """A backup is one saved file, with its objects and the cluster that they came from."""

    path: Path
    cluster_uid: str
    saved_at: str
    items: list[Obj]


def read_backups(source: Path) -> list[Backup]:
    """One file, or all below a folder."""
    files = sorted(source.rglob("*.json")) if source.is_dir() else [source]
    if not files:
        raise ConfigError(f"There is no backup (*.json) in {source}. Name the folder that the run printed.")
    return list(map(_read_backup, files))


def _read_backup(path: Path) -> Backup:
    try:
        if path.stat().st_size > MAX_BACKUP_BYTES:
            raise ConfigError(f"{path} is larger than the limit of {MAX_BACKUP_BYTES // 2**20} MiB. Split its `items`.")
        document = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise ConfigError(f"Cannot read the backup {path}: {error}. Nothing was restored.") from error
    version, items = dig(document, "backup", "format"), dig(document, "items")
    if isinstance(version, int) and version > FORMAT:
        raise ConfigError(
            f"{path} has format {version}, and this gpu-lifecycle reads up to {FORMAT}. Upgrade gpu-lifecycle."
        )
    if version != FORMAT or not isinstance(items, list) or not all(map(_is_whole, items)):
        raise ConfigError(
            f"{path} is not a gpu-lifecycle backup, or is damaged. Move it out of the folder, or name a single backup "
            "file."
        )
    about = document["backup"]
    return Backup(path, str(about.get("clusterUid")), str(about.get("savedAt")), items)


def _is_whole(obj: object) -> bool:
    fields = (("apiVersion",), ("kind",), ("metadata", "name"), ("metadata", "uid"))
    if not isinstance(obj, dict) or not all(isinstance(dig(obj, *path) or None, str) for path in fields):
        return False
    return all(dig(owner, key) for owner in owners_of(obj) for key in ("apiVersion", "kind", "name", "uid"))
