"""The proxy variables mean what they mean to Go's net/http, and so to kubectl."""

import pytest
import urllib3
from urllib3.util import parse_url

from gpu_lifecycle.cluster.credentials import Credentials, Endpoint
from gpu_lifecycle.cluster.proxies import environment_proxy
from gpu_lifecycle.cluster.transport import Transport

PROXY = "http://proxy.invalid:3128"


@pytest.fixture(autouse=True)
def only_our_proxy(monkeypatch):
    for name in ("HTTP_PROXY", "http_proxy", "https_proxy", "NO_PROXY", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HTTPS_PROXY", PROXY)


@pytest.mark.parametrize(
    ("no_proxy", "direct", "proxied"),
    [
        ("", "localhost:6443 127.0.0.2 [::1]:6443", "api.example.com api.example.com. 10.0.0.1"),
        ("a.invalid, 10.0.0.0/8 ,", "10.200.0.1:6443", "11.0.0.1 10.0.0.1.example.com [fd00::1]"),
        ("10.1.2.3/16", "10.1.9.9", "10.2.2.3"),
        ("fd00::/8", "[fd00::1]:6443", "[fe00::1] 10.0.0.1"),
        ("10.0.0.1,fd00::443", "10.0.0.1:6443 [fd00:0::443]", "110.0.0.1 10.0.0.10"),
        ("10.0.0.1:443,[fd00::1]:6443", "10.0.0.1 [fd00::1]:6443", "10.0.0.1:6443 [fd00::1]"),
        ("Example.com", "example.com API.example.com:6443", "badexample.com example.com.invalid"),
        (".example.com", "api.example.com", "example.com"),
        ("*.example.com", "api.example.com", "example.com"),
        ("example.com:443", "api.example.com", "api.example.com:6443"),
        ("a.invalid,*", "example.com 10.0.0.1", ""),
        (".0.1,0.1,10.0.0.0/33,10.0.0.0/8:443,:443", "", "10.0.0.1 example.com"),
    ],
)
def test_no_proxy(monkeypatch, no_proxy, direct, proxied):
    monkeypatch.setenv("NO_PROXY", no_proxy)
    expected = dict.fromkeys(direct.split(), "") | dict.fromkeys(proxied.split(), PROXY)

    assert {host: environment_proxy(parse_url(f"https://{host}")) for host in expected} == expected


def test_each_scheme_has_its_variable_in_either_case(monkeypatch):
    plain = parse_url("http://example.com")
    assert environment_proxy(plain) == ""
    monkeypatch.setenv("http_proxy", "lower.invalid:80")
    assert environment_proxy(plain) == "http://lower.invalid:80"
    monkeypatch.setenv("no_proxy", "example.com:80")
    assert environment_proxy(plain) == ""


def test_no_proxy_exempts_from_the_environments_proxy_but_not_from_the_kubeconfigs(monkeypatch):
    def pool(**endpoint):
        return type(Transport(lambda: Credentials(Endpoint(server="https://10.0.0.1:6443", **endpoint)))._pool)

    assert pool() is urllib3.ProxyManager
    monkeypatch.setenv("NO_PROXY", "10.0.0.0/8")
    assert pool() is urllib3.PoolManager
    assert pool(proxy=PROXY) is urllib3.ProxyManager
