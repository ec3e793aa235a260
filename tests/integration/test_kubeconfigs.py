"""Each form of kubeconfig must log in to the real API server as the user that kubectl becomes with it."""

import base64
import json
import os
import shutil
import sys
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import yaml

from gpu_lifecycle.cli.target import Target
from gpu_lifecycle.cluster import exec_plugin
from gpu_lifecycle.model.errors import LifecycleError
from tests.support.admin import KUBECTL, installed
from tests.support.sources import samples
from tests.support.stacks import Stack, run
from tests.support.tunnels import tunnel_to

EXEC = {"apiVersion": "client.authentication.k8s.io/v1", "interactiveMode": "Never", "command": "bin/login"}
# It proves its arguments, its variables and what it was told of the cluster.
PLUGIN = f"""#!{sys.executable} -S
import json, os, sys
asked = json.loads(os.environ["KUBERNETES_EXEC_INFO"])
assert sys.argv[1:] == ["two words"] and asked["spec"]["cluster"]["certificate-authority-data"]
print(json.dumps({{**asked, "status": json.loads(open(os.environ["ANSWER"]).read())}}))
"""


def write(path, *, cluster=None, user=None, context=None, current="", encoding="utf-8"):
    """`context` is the name of one that joins the cluster `c` and the user `u`."""
    entries = [("cluster", "c", cluster), ("user", "u", user), ("context", context, {"cluster": "c", "user": "u"})]
    document = {f"{key}s": [{"name": name, key: entry}] for key, name, entry in entries if name and entry}
    path.parent.mkdir(exist_ok=True)
    text = yaml.safe_dump({"apiVersion": "v1", "kind": "Config", "current-context": current, **document})
    path.write_text(text, encoding)
    return str(path)


class Forms:
    def __init__(self, box, folder):
        self.box, self.folder = box, folder
        config = json.loads(box.kubeconfig.read_text())
        self.cluster, self.token = config["clusters"][0]["cluster"], config["users"][0]["user"]["token"]
        self.port = urlsplit(self.cluster["server"]).port
        for place, name in (("clusters", "ca.crt"), ("users", "admin.crt"), ("users", "admin.key")):
            (folder / place).mkdir(exist_ok=True)
            shutil.copy(box.folder / name, folder / place)
        (folder / "users/token").write_text(self.token + "\n")
        self.pair = {key: (box.folder / name).read_text() for key, name in (("crt", "admin.crt"), ("key", "admin.key"))}

    def files(self, user, cluster=None, **options):
        """The cluster and the user in different folders, beside a file that is absent."""
        return os.pathsep.join(
            [
                write(self.folder / "clusters/config", cluster=cluster or self.cluster, context="x", current="x"),
                str(self.folder / "absent"),
                write(self.folder / "users/config", user=user, **options),
            ]
        )

    def plugin(self, status=None, script=PLUGIN):
        program, answer = self.folder / "users/bin/login", self.folder / "answer"
        program.parent.mkdir(exist_ok=True)
        program.write_text(script)
        program.chmod(0o700)
        answer.write_text(json.dumps(status))
        env = [{"name": "ANSWER", "value": str(answer)}]
        return {"exec": {**EXEC, "args": ["two words"], "env": env, "provideClusterInfo": True}}

    def certificate_plugin(self):
        return self.plugin({"clientCertificateData": self.pair["crt"], "clientKeyData": self.pair["key"]})

    def behind(self, proxy):
        """Only the proxy knows the way to this name."""
        return {**self.cluster, "server": "https://api.invalid", "tls-server-name": "127.0.0.1", "proxy-url": proxy}

    def assert_logs_in(self, paths, name="admin", **more):
        variables = {"KUBECONFIG": paths, "HOME": str(self.folder), **more}
        theirs = run([installed(KUBECTL), "auth", "whoami", "--output=json"], self.folder, variables).ok().json
        path = "/apis/authentication.k8s.io/v1/selfsubjectreviews"
        ours = connect(paths).transport.request("POST", path, {})
        assert ours["status"] == theirs["status"]
        assert ours["status"]["userInfo"]["username"] == name


def connect(paths):
    return Target(paths, "", in_cluster=False).connect()[0]


@pytest.fixture
def forms(box, tmp_path):
    return Forms(box, tmp_path)


def test_each_way_to_log_in(forms):
    encoded = {key: base64.b64encode(text.encode()).decode() for key, text in forms.pair.items()}
    relative = {"server": forms.cluster["server"], "certificate-authority": "ca.crt"}
    oidc = {"name": "oidc", "config": {"id-token": forms.token}}

    forms.assert_logs_in(forms.files({"client-certificate": "admin.crt", "client-key": "admin.key"}, relative))
    forms.assert_logs_in(forms.files({"client-certificate-data": encoded["crt"], "client-key-data": encoded["key"]}))
    forms.assert_logs_in(forms.files({"tokenFile": "token"}, encoding="utf-8-sig"))
    forms.assert_logs_in(forms.files({"tokenFile": "token", "token": "stale"}, encoding="utf-16"))
    forms.assert_logs_in(forms.files({"token": forms.token, "as": "alice", "as-groups": ["a", "b"]}), "alice")
    forms.assert_logs_in(forms.files(forms.plugin({"token": forms.token})))
    forms.assert_logs_in(forms.files(forms.certificate_plugin()))
    forms.assert_logs_in(forms.files({"token": forms.token, **forms.plugin({"token": "unasked"})}))
    assert connect(forms.files({"auth-provider": oidc})).uid() == forms.box.cluster.uid()


def test_the_first_file_wins_for_the_current_context_too(forms, tmp_path):
    later = write(tmp_path / "later", cluster={"server": "https://127.0.0.1:1"}, user={"token": "no"}, current="other")
    blank = write(tmp_path / "blank")

    forms.assert_logs_in(os.pathsep.join([blank, forms.files({"token": forms.token}), later]))


@pytest.mark.parametrize("scheme", ["http", "socks5"])
def test_a_proxy_is_used_and_resolves_the_name(forms, scheme):
    with tunnel_to(forms.port) as proxy:
        paths = forms.files({"token": forms.token}, forms.behind(f"{scheme}://{proxy.address}"))
        forms.assert_logs_in(paths)
    assert set(proxy.asked) == {"api.invalid"}


def test_the_environments_proxy_is_used_as_kubectl_uses_it(forms, monkeypatch):
    with tunnel_to(forms.port) as proxy:
        variables = {"HTTPS_PROXY": proxy.address, "https_proxy": "127.0.0.1:1", "NO_PROXY": ".api.invalid,10.0.0.0/8"}
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        forms.assert_logs_in(forms.files({"token": forms.token}, forms.behind("")), **variables)
    assert set(proxy.asked) == {"api.invalid"}


def test_what_is_wrong_is_named_and_no_credential_is_quoted(forms, monkeypatch):
    def refusal(user, cluster=None):
        with pytest.raises(LifecycleError) as error:
            connect(forms.files(user, cluster))
        assert "marker" not in str(error.value)
        return str(error.value)

    monkeypatch.setattr(exec_plugin, "DEADLINE_SECONDS", 0)
    assert "has no user 'u'" in refusal(None)
    assert "'server' is missing" in refusal({"token": "marker"}, {"sever": "x"})
    assert "malformed" in refusal({"client-key-data": "marker==="})
    assert "absent.crt: No such file" in refusal({"client-certificate": "absent.crt"})
    assert "Get it from IT" in refusal({"exec": {**EXEC, "command": "no-such-plugin", "installHint": "Get it from IT"}})
    assert "has not answered" in refusal(forms.plugin(script="#!/bin/sh\nexec sleep 600"))
    monkeypatch.undo()
    assert "failed: expired" in refusal(forms.plugin(script="#!/bin/sh\necho marker; echo expired >&2; exit 1"))
    assert "neither a token nor" in refusal(forms.plugin({"access_token": "marker"}))


def test_pulumis_provider_gets_through_with_a_plugin_a_proxy_and_relative_paths(forms, box, tmp_path):
    before = box.inventory()
    with tunnel_to(forms.port) as proxy:
        paths = forms.files(forms.certificate_plugin(), forms.behind(f"http://{proxy.address}"))
        cluster = {"context": "x", "kubeconfig": paths.replace(str(tmp_path), "..")}
        stack = Stack(tmp_path, box.kubeconfig).configure(samples("csi-nfs"), cluster=cluster)
        stack.up().ok()
        assert before.differences(box.inventory())
        assert forms.pair["key"].splitlines()[1] not in stack.pulumi("stack", "export", "--show-secrets").ok().stdout
        stack.destroy().ok()
    box.assert_as_before(before)


@pytest.mark.long
def test_a_kubeconfig_from_the_program_can_run_a_plugin_or_be_outlived_by_its_token(forms, box, tmp_path):
    before, stack = box.inventory(), Stack(tmp_path, box.kubeconfig)
    plugin = forms.plugin({"token": forms.token})
    plugin["exec"]["command"] = str(tmp_path / "users/bin/login")
    text = Path(write(tmp_path / "given", cluster=forms.cluster, user=plugin, context="x")).read_text()
    program = """
        provider = k8s.Provider("p", kubeconfig=TEXT, delete_unreachable=True)
        CsiDriver("nfs", driver="nfs", **ADDON, opts=Opts(provider=provider))
    """
    stack.program(program, TEXT=text, ADDON=samples("csi-nfs")["csi-nfs"]).up().ok()
    assert '"deleteUnreachable":"true"' in stack.state().rpartition('::nfs/cluster",')[2]

    stack.program(program.replace(", delete_unreachable=True", ""), TEXT=text, ADDON=samples("csi-nfs")["csi-nfs"])
    stack.up().ok()
    forms.plugin({"token": "revoked"})
    assert "revoked" not in stack.destroy().fails("GPU_LIFECYCLE_KUBECONFIG").text
    stack.destroy(GPU_LIFECYCLE_KUBECONFIG=str(box.kubeconfig)).ok()
    box.assert_as_before(before)
