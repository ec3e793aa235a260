"""This module installs a tool from its makers' own release files, downloaded or taken from a local folder."""

import hashlib
import os
import platform
import shutil
import tarfile
import time
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import requests

from gpu_lifecycle.model.errors import ToolError
from gpu_lifecycle.model.progress import say
from gpu_lifecycle.toolchain.locate import cache_root, is_suitable
from gpu_lifecycle.toolchain.tools import Tool

NO_RELEASES_VARIABLE = "GPU_LIFECYCLE_NO_RELEASES"
# https://HOST/PATH is then fetched as MIRROR/HOST/PATH.
MIRROR_VARIABLE = "GPU_LIFECYCLE_RELEASE_MIRROR"
_CONNECT_AND_READ_SECONDS = (5, 30)
_DEADLINE_SECONDS = 1800


def releases_allowed() -> bool:
    return os.environ.get(NO_RELEASES_VARIABLE, "").lower() in ("", "0", "false")


def install_release(tool: Tool, home: Path) -> None:
    for download in tool.downloads:
        url = address(download.url, tool)
        partial = cache_root() / "downloads" / f"{tool.name}-{tool.version}-{_file_name(url)}"
        try:
            expected = _published_digest(address(download.checksums, tool), url) if download.checksums else None
            _download(url, partial)
        except requests.RequestException as error:
            status = error.response.status_code if error.response is not None else type(error).__name__
            raise ToolError(f"could not download {url} ({status})") from error
        try:
            verify(partial, expected, url)
            unpack(partial, _file_name(url), tool, home / "bin")
        finally:
            partial.unlink()


def install_from(folder: Path, tool: Tool, home: Path) -> None:
    """Install with no network: from the folder's release files, under their own names, or else from its programs."""
    urls = [address(download.url, tool) for download in tool.downloads]
    if urls and all((folder / _file_name(url)).is_file() for url in urls):
        for download, url in zip(tool.downloads, urls, strict=True):
            file, sums = folder / _file_name(url), address(download.checksums or "", tool)
            if download.checksums and (folder / _file_name(sums)).is_file():
                listing = (folder / _file_name(sums)).read_text(errors="replace")
                verify(file, listed_digest(listing, _file_name(sums), url), str(file))
            unpack(file, file.name, tool, home / "bin")
        return
    # The second is the layout of another machine's cache.
    places = (folder, folder / home.name / "bin")
    source = next((place for place in places if all((place / name).is_file() for name in tool.programs)), None)
    if source is None:
        wanted = f"{', '.join(urls)}; or " if urls else ""
        raise ToolError(f"{tool.name} is not there. It takes {wanted}the programs {', '.join(tool.programs)}")
    (home / "bin").mkdir(parents=True)
    for name in tool.programs:
        shutil.copyfile(source / name, home / "bin" / name)
        (home / "bin" / name).chmod(0o755)
    if tool.suitable and not is_suitable(tool, home / "bin" / tool.programs[0]):
        raise ToolError(f"{source / tool.programs[0]} does not run here, or its version is not {tool.suitable}")


def _file_name(url: str) -> str:
    return url.rpartition("/")[2]


def address(template: str, tool: Tool) -> str:
    system, machine = platform.system().lower(), platform.machine().lower()
    arch = {"x86_64": "amd64", "aarch64": "arm64"}.get(machine, machine)
    url = template.format(
        version=tool.version,
        os=system,
        arch=arch,
        pulumi_arch=arch.replace("amd64", "x64"),
        archive="tar.gz" if system == "linux" else "zip",
    )
    mirror = os.environ.get(MIRROR_VARIABLE)
    return f"{mirror.rstrip('/')}/{url.removeprefix('https://')}" if mirror else url


def _published_digest(checksums_url: str, url: str) -> str:
    response = requests.get(checksums_url, timeout=_CONNECT_AND_READ_SECONDS)
    response.raise_for_status()
    return listed_digest(response.text, checksums_url, url)


def listed_digest(listing: str, origin: str, url: str) -> str:
    for fields in map(str.split, listing.splitlines()):
        if len(fields) == 1 or (fields and fields[-1].lstrip("*./") == _file_name(url)):
            return fields[0].lower()
    raise ToolError(f"{origin} lists no checksum for {url}")


def _download(url: str, partial: Path) -> None:
    partial.parent.mkdir(parents=True, exist_ok=True)
    have = partial.stat().st_size if partial.exists() else 0
    headers = {"Accept-Encoding": "identity", **({"Range": f"bytes={have}-"} if have else {})}
    with requests.get(url, headers=headers, stream=True, timeout=_CONNECT_AND_READ_SECONDS) as response:
        if have and response.status_code == requests.codes.range_not_satisfiable:
            return
        response.raise_for_status()
        resumed = response.status_code == requests.codes.partial_content
        say(f"  {'resuming' if resumed else 'downloading'} {url}")
        started = reported = time.monotonic()
        with partial.open("ab" if resumed else "wb") as file:
            for block in response.iter_content(2**16):
                file.write(block)
                if time.monotonic() - started > _DEADLINE_SECONDS:
                    raise ToolError(f"{url} took longer than {_DEADLINE_SECONDS // 60} minutes")
                if time.monotonic() - reported > 5:
                    say(f"  {file.tell() // 2**20} MiB so far")
                    reported = time.monotonic()


def verify(path: Path, expected: str | None, url: str) -> None:
    with path.open("rb") as file:
        actual = hashlib.file_digest(file, "sha256").hexdigest()
    if expected and actual != expected:
        raise ToolError(f"{url} has the checksum {actual}, not the published {expected}")


def unpack(path: Path, filename: str, tool: Tool, folder: Path) -> None:
    """Write the programs in a release file, flat, so that no path in an archive is ever followed."""
    folder.mkdir(parents=True, exist_ok=True)
    if not filename.endswith((".tar.gz", ".zip")):
        shutil.copyfile(path, folder / filename)
        (folder / filename).chmod(0o755)
        return
    try:
        for member, content in _zipped_files(path) if filename.endswith(".zip") else _tarred_files(path):
            name = Path(member).name
            if name in tool.programs or name.startswith(f"{tool.name}-"):
                with (folder / name).open("wb") as file:
                    shutil.copyfileobj(content, file)
                (folder / name).chmod(0o755)
    except (tarfile.TarError, zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise ToolError(f"{filename} is not a readable archive ({error})") from error


def _tarred_files(path: Path) -> Iterator[tuple[str, IO[bytes]]]:
    with tarfile.open(path) as archive:
        for member in archive:
            if member.isfile() and (content := archive.extractfile(member)):
                yield member.name, content


def _zipped_files(path: Path) -> Iterator[tuple[str, IO[bytes]]]:
    with zipfile.ZipFile(path) as archive:
        for member in archive.infolist():
            if not member.is_dir():
                with archive.open(member) as content:
                    yield member.filename, content
