import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpu_lifecycle.model.redaction import REMOVED, redact, scrub


@pytest.mark.parametrize(
    "text",
    [
        "password=hunter2 next",
        '{"accessToken": "hunter2 and more"}',
        r'msg="{\"api_key\":\"hunter2\"}"',
        "AWS_SECRET_ACCESS_KEY=hunter2",
        "secretKey: hunter2",
        "run --db-password hunter2",
        "https://me:hunter2@mirror.example/path",
        "Authorization: Bearer hunter2hunter2",
        "authorization: token hunter2",
        "got eyJhbGciOiJSUzI1.hunter2hunter2.c2lnbmF0dXJl",
        "-----BEGIN RSA PRIVATE KEY-----\nhunter2\n-----END RSA PRIVATE KEY-----",
        "-----BEGIN PRIVATE KEY-----\nhunter2",
        "token: |\n  hunter2\n  hunter2",
        "hf_hunter2hunter2hunter2hunter2",
    ],
)
def test_what_looks_like_a_credential_is_removed(text):
    assert "hunter2" not in scrub(text)


@pytest.mark.parametrize(
    "text",
    [
        'secret "kueue-webhook-server-cert" not found',
        "cert-manager.io/inject-ca-from-secret: cert-manager/webhook-ca",
        "secretName: kueue-webhook-server-cert",
        'Post "https://kueue-webhook-service.ns.svc:443/mutate?timeout=10s": no token found',
        "registry.example:5000/kueue@sha256:abcd",
    ],
)
def test_what_a_diagnosis_needs_stays(text):
    assert scrub(text) == text


@given(st.text("abcxyz0189-_./+ ", min_size=6).map(lambda text: f"Q{text}Q"), st.text(), st.text())
def test_a_known_value_is_removed_wherever_it_stands(secret, before, after):
    obj = {"spec": {"anything": [before + secret + after]}, "data": {"file": secret}}

    assert secret not in str(redact(obj, [secret]))


def test_only_plainly_harmless_variables_are_kept():
    given_values = {"DRIVER_IMAGE": "nvcr.io/driver:1", "DEBUG": "true", "DSN": "opaque", "PIN": "123456"}

    kept = redact({"env": [{"name": name, "value": value} for name, value in given_values.items()]})

    assert [variable["value"] for variable in kept["env"]] == ["nvcr.io/driver:1", "true", REMOVED, REMOVED]
