"""`inCluster: true` logs in with what the kubelet gives a pod."""

import pytest

from gpu_lifecycle.cluster import credentials
from gpu_lifecycle.model.errors import ConfigError
from gpu_lifecycle.model.target import Connection


@pytest.fixture(autouse=True)
def pod(tmp_path, monkeypatch):
    monkeypatch.setattr(credentials, "_SERVICE_ACCOUNT", tmp_path)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", "6443")
    (tmp_path / "ca.crt").write_text("the authority\n")
    (tmp_path / "token").write_text("the-token\n")


@pytest.mark.parametrize(("host", "server"), [("127.0.0.1", "https://127.0.0.1:6443"), ("::1", "https://[::1]:6443")])
def test_the_address_comes_from_the_variables_and_the_login_from_the_files(monkeypatch, host, server):
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", host)

    found = credentials.load_credentials(Connection())

    assert found.endpoint == credentials.Endpoint(server=server, authority="the authority\n")
    assert found.authorization == "Bearer the-token"


@pytest.mark.parametrize("variable", ["KUBERNETES_SERVICE_HOST", "KUBERNETES_SERVICE_PORT"])
def test_outside_a_pod_the_error_says_to_set_a_context(monkeypatch, variable):
    monkeypatch.delenv(variable)
    with pytest.raises(ConfigError, match=r"only inside a pod.*Set `context`"):
        credentials.load_credentials(Connection())


@pytest.mark.parametrize("name", ["token", "ca.crt"])
@pytest.mark.parametrize("spoil", [lambda file: file.unlink(), lambda file: file.write_text("")], ids=["gone", "empty"])
def test_a_pod_with_no_service_account_is_told_to_mount_it(tmp_path, name, spoil):
    spoil(tmp_path / name)
    with pytest.raises(ConfigError, match=rf"{name} is missing or empty.*automountServiceAccountToken"):
        credentials.load_credentials(Connection())
