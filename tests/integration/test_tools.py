"""Installing tools: the order of sources, and release downloads from a server on loopback."""

import hashlib
import io
import os
import pwd
import random
import re
import subprocess
import tarfile
import uuid
import zipfile
from dataclasses import replace
from types import SimpleNamespace

import pytest

from gpu_lifecycle.model.errors import ToolError
from gpu_lifecycle.toolchain import gobuild, releases
from gpu_lifecycle.toolchain.install import install_missing
from gpu_lifecycle.toolchain.locate import find, is_suitable, plugin_folder, program
from gpu_lifecycle.toolchain.tools import ETCD, PULUMI, Download, GoProgram, Tool

URL = "https://releases.invalid/widget-{version}.tar.gz"
WIDGET = Tool("widget", "1.2.3", ("widget",), suitable=">=1.2,<2", downloads=(Download(URL, URL + ".sha256"),))
PATH = "/releases.invalid/widget-1.2.3.tar.gz"


def script(version):
    return f"#!/bin/sh\necho widget v{version}\n".encode()


@pytest.fixture(autouse=True)
def release(server, empty_cache, monkeypatch):
    monkeypatch.delenv(releases.NO_RELEASES_VARIABLE, raising=False)
    monkeypatch.setenv(releases.MIRROR_VARIABLE, server.url)
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        for name, data in {"../../linux/widget": script("1.2.3"), "notes": random.Random(1).randbytes(2**19)}.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    server.files[PATH] = packed.getvalue()
    server.files[PATH + ".sha256"] = f"{hashlib.sha256(packed.getvalue()).hexdigest()}  widget-1.2.3.tar.gz".encode()


def printed_by(tool):
    return subprocess.run([program(tool)], capture_output=True, text=True).stdout.strip()


@pytest.mark.parametrize(("on_path", "used"), [("1.9.0", "1.9.0"), ("1.1.0", "1.2.3"), ("2.0.0", "1.2.3")])
def test_a_program_on_path_is_used_only_if_it_is_suitable(server, tmp_path, monkeypatch, on_path, used):
    (tmp_path / "widget").write_bytes(script(on_path))
    (tmp_path / "widget").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)

    install_missing([WIDGET])

    assert printed_by(WIDGET) == f"widget v{used}"
    assert bool(server.requests) == (used != on_path)


def test_a_release_is_fetched_once_and_unpacked_inside_the_cache(server, empty_cache):
    install_missing([WIDGET])
    requests = len(server.requests)
    install_missing([WIDGET])

    assert len(server.requests) == requests
    assert list(empty_cache.parent.rglob("widget")) == [empty_cache / "tools/widget-1.2.3/bin/widget"]


def test_a_zipped_release_is_unpacked_inside_the_cache(server, empty_cache):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        archive.writestr("../../darwin/widget", script("1.2.3"))
    server.files["/releases.invalid/widget.zip"] = packed.getvalue()
    zipped = replace(WIDGET, downloads=(Download("https://releases.invalid/widget.zip", None),))

    install_missing([zipped])

    assert printed_by(zipped) == "widget v1.2.3"
    assert list(empty_cache.parent.rglob("widget")) == [empty_cache / "tools/widget-1.2.3/bin/widget"]


@pytest.mark.parametrize(("system", "ending"), [("Linux", "linux-arm64.tar.gz"), ("Darwin", "darwin-arm64.zip")])
def test_etcd_is_asked_for_in_the_form_that_each_system_gets(monkeypatch, system, ending):
    monkeypatch.setattr(releases.platform, "system", lambda: system)
    monkeypatch.setattr(releases.platform, "machine", lambda: "arm64")
    assert releases.address(ETCD.downloads[0].url, ETCD).endswith(ending)


@pytest.mark.parametrize(("version", "suits"), [("3.254.0", False), ("3.255.0", True)])
def test_a_pulumi_that_cannot_start_the_policy_pack_does_not_suit(tmp_path, version, suits):
    (tmp_path / "pulumi").write_bytes(script(version))
    (tmp_path / "pulumi").chmod(0o755)
    assert is_suitable(PULUMI, tmp_path / "pulumi") == suits


def test_an_interrupted_download_resumes(server):
    server.cut_after = 2**18
    with pytest.raises(ToolError, match="could not download"):
        install_missing([WIDGET])
    assert find(WIDGET) is None

    install_missing([WIDGET])

    assert server.requests[-1] == (PATH, f"bytes={2**18}-")
    assert printed_by(WIDGET) == "widget v1.2.3"


def test_a_wrong_checksum_installs_nothing(server):
    server.files[PATH + ".sha256"] = b"0" * 64
    with pytest.raises(ToolError, match="not the published"):
        install_missing([WIDGET])
    assert find(WIDGET) is None


def test_releases_can_be_turned_off(server, monkeypatch):
    monkeypatch.setenv(releases.NO_RELEASES_VARIABLE, "1")
    with pytest.raises(ToolError, match=r"put widget >=1\.2,<2 on PATH"):
        install_missing([WIDGET])
    assert server.requests == []


@pytest.fixture
def buildable(server, tmp_path, monkeypatch):
    """A tool whose release cannot be downloaded. Go's cache never has its two packages, as one holds a random id."""
    server.files.clear()
    module = tmp_path / "modules" / "widget"
    (module / "part").mkdir(parents=True)
    (module / "go.mod").write_text("module widget\n\ngo 1.21\n")
    (module / "part/part.go").write_text(f'package part\nconst Id = "{uuid.uuid4()}"\n')
    (module / "main.go").write_text(
        'package main\nimport "os"\nimport _ "widget/part"\nvar v string\nfunc main() { os.Stdout.WriteString(v) }\n'
    )
    monkeypatch.setattr(gobuild, "_MODULES", module.parent)
    return replace(WIDGET, go=(GoProgram("widget", "widget", ".", {"main.v": "compiled"}),), compile_minutes=3)


def test_a_failed_download_falls_through_to_compiling_with_an_estimate_and_progress(
    server, buildable, monkeypatch, capsys
):
    monkeypatch.setattr(gobuild, "_PROGRESS_SECONDS", 0.002)

    install_missing([buildable, replace(buildable, name="gadget", compile_minutes=4)])

    said = capsys.readouterr().err
    assert printed_by(buildable) == "compiled"
    assert len(server.requests) == 2
    assert "widget takes about 3 minutes on two cores. If gadget must be compiled too, expect 7 minutes in all." in said
    assert "gadget takes about 4 minutes on two cores. This happens once" in said
    assert re.search(r"widget: 0 of \d+ packages compiled after \d+ s", said)
    assert "widget: linking after" in said


def test_a_failed_build_shows_the_compilers_error_and_installs_nothing(buildable, tmp_path):
    (tmp_path / "modules/widget/part/part.go").write_text("package part\nvar x = nowhere\n")
    with pytest.raises(ToolError, match=r"(?s)`go build` of widget failed.*undefined: nowhere"):
        install_missing([buildable])
    assert find(buildable) is None


@pytest.mark.parametrize("form", ["release", "program"])
def test_a_folder_is_the_only_source_of_an_offline_install(server, tmp_path, form):
    folder = tmp_path / "carried"
    folder.mkdir()
    with pytest.raises(ToolError, match=r"widget is not there.*widget-1\.2\.3\.tar\.gz"):
        install_missing([WIDGET], folder)

    if form == "release":
        (folder / "widget-1.2.3.tar.gz.sha256").write_bytes(server.files[PATH + ".sha256"])
        file, wrong, right, complaint = "widget-1.2.3.tar.gz", b"damaged", server.files[PATH], "not the published"
    else:
        file, wrong, right, complaint = "widget", script("2.0.0"), script("1.2.3"), "its version is not"
    (folder / file).write_bytes(wrong)
    with pytest.raises(ToolError, match=complaint):
        install_missing([WIDGET], folder)
    (folder / file).write_bytes(right)
    install_missing([WIDGET], folder)

    assert printed_by(WIDGET) == "widget v1.2.3"
    assert server.requests == []


def test_the_provider_is_linked_where_pulumi_looks_even_if_home_is_another_folder(monkeypatch, tmp_path):
    monkeypatch.delenv("PULUMI_HOME", raising=False)
    monkeypatch.setenv("HOME", str(tmp_path / "job"))
    monkeypatch.setattr(pwd, "getpwuid", lambda _: SimpleNamespace(pw_dir=str(tmp_path / "account")))

    assert plugin_folder().parent == tmp_path / "account/.pulumi/plugins"
