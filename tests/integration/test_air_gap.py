"""`config show`, `images` and `charts pull`, with private repositories on loopback and no cluster."""

import base64
import hashlib
import ssl
import subprocess

import pytest
import trustme

from gpu_lifecycle.toolchain.locate import CACHE_VARIABLE, cache_root, program
from gpu_lifecycle.toolchain.tools import HELM
from tests.decisions.charts import widgets
from tests.fake.addons import manifest_text
from tests.support.servers import serving
from tests.support.sources import SAMPLES, samples, upstream, write_chart
from tests.support.stacks import Stack

PASSWORD = "hunter2 'marker'"


@pytest.fixture
def offline(tmp_path):
    stack = Stack(tmp_path, tmp_path / "no-kubeconfig")
    (tmp_path / "cache").mkdir()
    (tmp_path / "cache/tools").symlink_to(cache_root() / "tools")
    homes = dict.fromkeys(
        ("HELM_CACHE_HOME", "HELM_CONFIG_HOME", "HELM_DATA_HOME", "DOCKER_CONFIG"), str(tmp_path / "helm")
    )
    stack.variables |= {CACHE_VARIABLE: str(tmp_path / "cache"), **homes}
    return stack


@pytest.fixture
def private(offline, tmp_path):
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(offline.root / "ca.pem")
    subprocess.run([program(HELM), "package", SAMPLES["kueue"]], cwd=tmp_path, check=True, capture_output=True)
    with serving(tls) as server:
        server.publish_chart(tmp_path / "kueue-0.17.0.tgz", "kueue", "0.17.0")
        server.authorization = "Basic " + base64.b64encode(f"robot:{PASSWORD}".encode()).decode()
        yield server


@pytest.mark.parametrize("address", ["https://{}/charts", "oci://{}/mirror"])
def test_charts_pull_from_a_private_repository(offline, private, tmp_path, address):
    url, pull = address.format(private.host), ("charts", "pull", "--stack", "test")
    addons = {"kueue": {"repo": url, "version": "0.17.0"}, **samples("nfd")}
    offline.configure(addons).cli(*pull).fails("Could not fetch chart", "`repositories`", code=2)
    look_alike = {"url": url[:-2], "username": "robot", "password": PASSWORD}
    offline.configure(addons, repositories=[look_alike, {"url": url, "caFile": "ca.pem"}]).cli(*pull).fails(code=2)
    offline.configure(addons, repositories=[{"url": url, "username": "robot", "caFile": "ca.pem"}])
    offline.pulumi("config", "set", "--secret", "--path", "gpu-lifecycle:repositories[0].password", PASSWORD).ok()

    (chart,) = offline.cli(*pull, "--output", "json").ok().json["charts"]

    digest = hashlib.sha256((tmp_path / "kueue-0.17.0.tgz").read_bytes()).hexdigest()
    assert chart == {"addon": "kueue", "chart": "mirror/kueue-0.17.0.tgz", "digest": f"sha256:{digest}"}
    assert (offline.root / "mirror/SHA256SUMS").read_text() == f"{digest}  kueue-0.17.0.tgz\n"
    stored = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file() and not path.is_symlink())
    assert PASSWORD.encode() not in stored
    assert private.authorization.split()[1].encode() not in stored
    offline.configure({"kueue": {key: chart[key] for key in ("chart", "digest")}})
    assert offline.cli("images", "--stack", "test").ok().stdout == "sample.invalid/kueue:v0.17.0\n"


def test_charts_pull_takes_any_chart_in_the_version_that_it_is_given(offline, tmp_path):
    chart = write_chart(tmp_path / "widgets", manifest_text(widgets()))["chart"]
    subprocess.run([program(HELM), "package", chart, "--version=v1.2.0"], cwd=tmp_path, check=True, capture_output=True)
    with serving() as server:
        server.publish_chart(tmp_path / "widgets-v1.2.0.tgz", "widgets", "v1.2.0")
        offline.configure({"toys": {"chart": f"oci://{server.host}/mirror/widgets", "version": "v1.2.0"}})
        (pulled,) = offline.cli("charts", "pull", "--stack", "test", "--output", "json").ok().json["charts"]

    assert pulled["chart"] == "mirror/widgets-v1.2.0.tgz"
    offline.configure({"toys": {key: pulled[key] for key in ("chart", "digest")}})
    assert offline.cli("images", "--stack", "test").ok().stdout == "registry.example/widgets/operator:1.0.0\n"


def test_images_has_the_operands_and_their_names_in_the_mirror(offline):
    addons = {"nvidia": upstream("nvidia"), "amd": upstream("amd")}
    offline.configure(addons, imageRegistry="mirror.example/gpu")

    listed = offline.cli("images", "--stack", "test", "--os", "ubuntu24.04").ok().stdout

    images = dict(map(str.split, listed.splitlines()))
    assert (
        images["nvcr.io/nvidia/driver:580.126.20-ubuntu24.04"]
        == "mirror.example/gpu/nvidia/driver:580.126.20-ubuntu24.04"
    )
    assert images["docker.io/library/busybox:1.36"] == "mirror.example/gpu/library/busybox:1.36"
    assert {"nvcr.io/nvidia/gpu-operator:v26.3.3", "docker.io/rocm/k8s-device-plugin:latest"} <= images.keys()
    assert "docker.io/rocm/kernel-module-management-worker:v1.4.1" in images
    assert "kubevirt" not in listed
    everything = offline.cli("images", "--stack", "test", "--all").ok()
    assert "kubevirt-gpu-device-plugin" in everything.stdout
    assert "Fill in <os> with --os" in everything.stderr


def test_config_show_gives_each_derived_value_its_reason_and_no_password(offline):
    login = {"name": "login", "username": "robot", "password": PASSWORD, "registry": "mirror.example"}
    offline.configure(samples("gpustack", "nvidia"), imagePullSecrets=[login])

    text, document = (offline.cli("config", "show", "--stack", "test", "-o", form).ok() for form in ("text", "json"))

    assert "nvidia: devicePlugin.enabled = false\n#     GPUStack's device manager offers the GPUs" in text.stdout
    switch = {"addon": "nvidia", "key": "nfd.enabled", "value": False, "reason": "gpustack's nfd serves both"}
    assert switch in document.json["derived"]
    assert document.json["settings"]["addons"] == samples("gpustack", "nvidia")
    assert "hunter2" not in text.text + document.text
