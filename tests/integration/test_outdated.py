"""`outdated` on the fake, against folders and loopback servers. Every add-on here names its source."""

import base64
import json
import socket
import ssl
import tarfile

import pytest
import trustme
import yaml

from gpu_lifecycle.catalog import CATALOG
from gpu_lifecycle.charts import web
from gpu_lifecycle.charts.listing import list_versions
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.errors import ConfigError
from gpu_lifecycle.model.ownership import IDENTITY, INSTALL_LABEL, STACK_LABEL, VERSION
from gpu_lifecycle.model.settings import RepositorySettings
from gpu_lifecycle.plan.routes import route, route_findings
from tests.decisions.charts import deployment, widgets
from tests.fake.addons import manifest_text
from tests.support.commands import stack_command
from tests.support.servers import serving
from tests.support.sources import write_chart

pytestmark = pytest.mark.usefixtures("empty_cache")
DRIVERS = {"v25.3.4": "570.1", "v25.10.0": "580.1", "v25.10.1": "580.2", "v26.7.0": "595.1", "v27.1.0-rc.1": "600.1"}
LOGIN = "Basic " + base64.b64encode(b"robot:hunter2").decode()


def publish(server, folder, name, values_by_version):
    """In the folder, and in the server's repository and registry."""
    folder.mkdir(exist_ok=True)
    entries = []
    for version, values in values_by_version.items():
        chart = folder.parent / "source" / name
        write_chart(chart, manifest_text(widgets()), json.dumps(values))
        (chart / "Chart.yaml").write_text(json.dumps({"apiVersion": "v2", "name": name, "version": version}))
        with tarfile.open(archive := folder / f"{name}-{version}.tgz", "w:gz") as packed:
            packed.add(chart, name)
        server.publish_chart(archive, name, version)
        entries += json.loads(server.files["/charts/index.yaml"])["entries"][name]
    others = [{"name": "other", "version": "99.0.0"}]
    index = {"apiVersion": "v1", "entries": {"other": others, name: [e | {"dependencies": others} for e in entries]}}
    server.files["/charts/index.yaml"] = yaml.safe_dump(index).encode()
    server.files[f"/v2/mirror/{name}/tags/list"] = json.dumps({"tags": [*values_by_version, "latest"]}).encode()


def run_version(fake, addon, version, name="controller", stack="gpu-lifecycle.test"):
    labels = {STACK_LABEL: stack, INSTALL_LABEL: addon}
    annotations = {IDENTITY: kinds.DEPLOYMENT.named(name, addon).key, VERSION: f"{addon} {version}"}
    workload = deployment(name, addon)
    workload["metadata"] |= {"labels": labels, "annotations": annotations}
    fake.kubectl_apply([workload])


def compared(stack, *options, code=0):
    done = stack_command(stack, "outdated", "-o", "json", *options)
    assert done.code == code, done.text
    [found] = done.json["addons"]
    return found


@pytest.mark.parametrize("kind", ["folder", "repository", "registry"])
def test_the_route_and_the_drivers_come_from_any_mirror(fake, fake_stack, server, kind):
    values = {version: {"driver": {"version": driver}} for version, driver in DRIVERS.items()}
    publish(server, fake_stack.root / "mirror", "gpu-operator", values)
    source = {
        "folder": {"chart": "mirror/gpu-operator-v25.3.4.tgz"},
        "repository": {"repo": f"{server.url}/charts", "version": "25.3.4"},
        "registry": {"repo": f"oci://{server.host}/mirror", "version": "v25.3.4"},
    }[kind]
    run_version(fake, "nvidia", "v25.3.4")
    fake_stack.configure({"nvidia": source | {"values": {"driver": {"version": "570.9"}}}})

    lines = stack_command(fake_stack, "outdated").ok().stdout.splitlines()

    assert lines[1].split()[:4] == ["nvidia", "v25.3.4", "v26.7.0", "outdated"]
    assert lines[3:] == [
        "nvidia:",
        "     v25.3.4: default driver 570.1",
        "  -> v25.10.1: default driver 580.2; Kubernetes 1.30 to 1.35",
        "  -> v26.3.x: Kubernetes 1.32 to 1.36; the source has no such release",
        "  -> v26.7.0: default driver 595.1; Kubernetes 1.33 to 1.37",
        "  The stack's values set the driver to 570.9, whatever the default.",
    ]
    assert not fake.writes()


def test_any_chart_is_judged_by_what_runs_and_not_by_the_stack_file(fake, fake_stack, server):
    publish(server, fake_stack.root / "mirror", "widgets", {"1.9.0": {}, "1.10.0": {}, "2.0.0-beta.1": {}})
    old, new = ({"toys": {"chart": f"mirror/widgets-{v}.tgz", "namespace": "widgets"}} for v in ("1.9.0", "1.10.0"))
    assert compared(fake_stack.configure(old))["status"] == "not-running"

    fake_stack.up().ok()

    found = compared(fake_stack.configure(new))
    assert (found["status"], found["running"], found["configured"]) == ("outdated", "1.9.0", "1.10.0")
    assert found["route"] == [{"version": "1.10.0", "available": True, "kubernetes": ""}]
    fake_stack.up().ok()
    run_version(fake, "toys", "0.1.0", "theirs", stack="other.stack")
    assert compared(fake_stack)["status"] == "up-to-date"
    run_version(fake, "toys", "1.9.0", "not-upgraded-yet")
    assert compared(fake_stack)["status"] == "outdated"


def test_a_mirror_takes_the_place_of_every_source(fake, fake_stack, server):
    values = {"deviceConfig": {"spec": {"driver": {"version": "6.4"}}}}
    publish(server, fake_stack.root / "mirror", CATALOG["amd"].chart.name, {"v1.4.1": values})
    run_version(fake, "amd", "v1.5.0")
    fake_stack.configure({"amd": {"repo": f"{server.url}/charts", "version": "v1.5.0"}})

    found = compared(fake_stack, "--mirror", "mirror")

    assert (found["status"], found["newest"], found["drivers"]) == ("ahead", "v1.4.1", {"v1.5.0": None})
    run_version(fake, "amd", "v1.4.1", "older")
    assert compared(fake_stack, "--mirror", "mirror")["drivers"] == {"v1.4.1": "6.4"}
    assert server.requests == []


def test_what_cannot_be_read_is_unknown(fake, fake_stack, server):
    publish(server, fake_stack.root / "mirror", "widgets", {"1.0.0": {}})
    run_version(fake, "toys", "1.0.0")
    remote = {"chart": "widgets", "repo": f"{server.url}/charts", "version": "1.0.0"}

    def is_unknown(source, reason):
        found = compared(fake_stack.configure({"toys": source}), code=1)
        assert "hunter2" not in str(found)
        return found["status"] == "unknown" and reason in " ".join(found["problems"])

    assert compared(fake_stack.configure({"toys": remote}))["status"] == "up-to-date"
    server.cut_after = len(server.files["/charts/index.yaml"]) - 30
    assert is_unknown(remote, "cut off")
    assert is_unknown(remote | {"chart": "absent"}, "has no release of absent")
    assert is_unknown(remote | {"repo": f"http://robot:hunter2@{server.host}/nowhere"}, "HTTP 404")
    assert is_unknown({"manifests": widgets()}, "--mirror")
    assert is_unknown({"chart": "source/widgets"}, "--mirror")
    (fake_stack.root / "mirror/widgets-2.0.0.tgz").write_text("half a download")
    assert is_unknown({"chart": "mirror/widgets-1.0.0.tgz"}, "is not a Helm chart")
    fake.fail("403", when=lambda request: True, for_good=True)
    assert is_unknown(remote, "The running version is unknown")
    fake.heal()
    server.files["/charts/index.yaml"] = server.files["/v2/mirror/widgets/tags/list"] = b"<html>Log in: {</html>"
    assert is_unknown(remote, "Could not list widgets")
    assert is_unknown(remote | {"repo": f"oci://{server.host}/mirror"}, "Could not list widgets")


def test_a_server_that_never_answers_meets_the_deadline(tmp_path, monkeypatch):
    monkeypatch.setattr(web, "DEADLINE_SECONDS", 0.2)
    with (
        socket.create_server(("127.0.0.1", 0)) as silent,
        pytest.raises(ConfigError, match=r"no complete answer within 0\.2"),
    ):
        list_versions(f"http://127.0.0.1:{silent.getsockname()[1]}", "widgets", tmp_path, ())


def test_a_private_repository_needs_its_ca_and_gets_only_its_own_login(tmp_path):
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    with serving(tls) as server:
        publish(server, tmp_path / "mirror", "widgets", {"1.0.0": {}})
        server.authorization, url = LOGIN, f"{server.url}/charts"
        login = {"username": "robot", "password": "hunter2"}

        def listed(*repositories):
            return list(list_versions(url, "widgets", tmp_path, [RepositorySettings(**each) for each in repositories]))

        assert listed({"url": url, "caFile": "ca.pem", **login}) == ["1.0.0"]
        with pytest.raises(ConfigError, match="certificate verify failed"):
            listed({"url": url, **login})
        with pytest.raises(ConfigError, match="HTTP 401"):
            listed({"url": url[:-2], **login}, {"url": server.url, "caFile": "ca.pem"})


def test_a_registry_is_read_with_its_token_and_to_its_last_page(server, tmp_path):
    place, first = f"oci://{server.host}/mirror", "/v2/mirror/widgets/tags/list"
    login = [RepositorySettings(url=place, username="robot", password="hunter2")]
    server.files = {first: b'{"tags": ["1.0.0"]}', "/v2/more": b'{"tags": ["v2.0.0_build.1"]}'}
    server.headers[first] = {"Link": '</v2/more?last=1.0.0>; rel="next"'}
    with serving() as tokens:
        tokens.files["/token"], tokens.authorization = b'{"token": "abc"}', LOGIN
        server.authorization, server.challenge = "Bearer abc", f'Bearer realm="{tokens.url}/token",service="test"'

        assert list(list_versions(place, "widgets", tmp_path, login)) == ["1.0.0", "v2.0.0+build.1"]
        with pytest.raises(ConfigError, match=r"HTTP 401.*`repositories`"):
            list_versions(place, "widgets", tmp_path, ())
        del server.files["/v2/more"]
        with pytest.raises(ConfigError, match="HTTP 404"):
            list_versions(place, "widgets", tmp_path, login)
        server.headers[first] = {"Link": f'<{tokens.url}/v2/more>; rel="next"'}
        with pytest.raises(ConfigError, match="another server"):
            list_versions(place, "widgets", tmp_path, login)


@pytest.mark.parametrize("addon", ["nvidia", "cert-manager", "kueue"])
def test_the_upgrade_checks_accept_every_step_of_a_route(addon):
    entry = CATALOG[addon]
    versions = [f"{series.name}.{patch}" for series in entry.upgrades.series for patch in (0, 2)]

    steps = [step.version for step in route(entry, versions[0], versions)]

    assert steps == (versions[-1:] if entry.upgrades.may_skip_series else versions[3::2])
    findings = (route_findings(entry, *pair, "1.33") for pair in zip([versions[0], *steps], steps, strict=False))
    assert [each for found in findings for each in found if " -> " in each.fix] == []
