"""Pulumi's provider keeps a credential for as long as the helper says, so that must not exceed its real life."""

import base64
import json
import time
from datetime import datetime

import pytest

from gpu_lifecycle.cluster.credential_helper import _status
from gpu_lifecycle.cluster.credentials import load_file_credentials

NOW = datetime.fromisoformat("2030-01-01T12:00:00Z").timestamp()
PAIR = {"clientCertificateData": "certificate", "clientKeyData": "key"}


def jwt(**claims):
    return f"header.{base64.urlsafe_b64encode(json.dumps(claims).encode()).decode().rstrip('=')}.signature"


def plugin(expires=None, **status):
    answer = json.dumps({"status": {**status, "expirationTimestamp": expires}})
    return {"exec": {"apiVersion": "client.authentication.k8s.io/v1", "command": "printf", "args": ["%s", answer]}}


@pytest.mark.parametrize(
    ("user", "until"),
    [
        (plugin("2030-01-01T12:00:20Z", token="opaque"), "12:00:20"),
        (plugin("2030-01-01T14:00:20.999999999+02:00", token="opaque"), "12:00:20"),
        (plugin("2030-01-01T13:00:00Z", token="opaque"), "12:01:00"),
        (plugin("2030-01-01T12:00:20Z", token=jwt(exp=NOW + 30)), "12:00:20"),
        (plugin("0001-01-01T00:00:00Z", token="opaque"), "12:01:00"),
        (plugin("2030-01-01T13:00:00Z", **PAIR), "13:00:00"),
        (plugin(**PAIR), None),
        ({"token": jwt(exp=NOW + 30)}, "12:00:30"),
        ({"auth-provider": {"config": {"id-token": jwt(exp=NOW + 5)}}}, "12:00:05"),
        ({"token": jwt(sub="for ever")}, "12:01:00"),
        ({"token": "abcdef.0123456789abcdef"}, "12:01:00"),
    ],
)
def test_the_helper_promises_no_more_than_is_known(tmp_path, monkeypatch, user, until):
    config = {
        "clusters": [{"name": "c", "cluster": {"server": "https://cluster.invalid"}}],
        "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
        "users": [{"name": "u", "user": user}],
    }
    (tmp_path / "config").write_text(json.dumps(config))
    monkeypatch.setattr(time, "time", lambda: NOW)

    status = _status(load_file_credentials(str(tmp_path / "config"), "c"))

    assert status.get("expirationTimestamp") == (until and f"2030-01-01T{until}Z")
