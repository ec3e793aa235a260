"""This module reads HTTPS_PROXY, HTTP_PROXY and NO_PROXY by Go's rules, as kubectl and Pulumi's provider do.

The rules of urllib and of requests differ: between them they miss IPv6 ranges, `*.example.com` and an address with a
port, and they take `.example.com` to include example.com. Half of a run would then go another way than the rest.
"""

import os
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

from urllib3.util import Url


def environment_proxy(server: Url) -> str:
    """Return the address of the proxy that leads to the server, or nothing if it is reached directly."""
    host = (server.host or "").strip("[]")
    address, port = _address(host), str(server.port or (443 if server.scheme == "https" else 80))
    entries = (entry.strip() for entry in _variable("NO_PROXY").lower().split(","))
    if host == "localhost" or (address and address.is_loopback) or any(_covers(each, host, port) for each in entries):
        return ""
    proxy = _variable(f"{server.scheme}_PROXY".upper())
    return f"http://{proxy}" if proxy and "://" not in proxy else proxy


def _variable(name: str) -> str:
    return os.environ.get(name) or os.environ.get(name.lower(), "")


def _address(host: str) -> IPv4Address | IPv6Address | None:
    with suppress(ValueError):
        return ip_address(host)
    return None


def _covers(entry: str, host: str, port: str) -> bool:
    if entry == "*":
        return True
    name = entry if _address(entry) else entry.removesuffix(f":{port}")
    if address := _address(host):
        with suppress(ValueError):
            return address in ip_network(entry if "/" in entry else name.strip("[]"), strict=False)
        return False
    if name.startswith((".", "*.")):
        return host.endswith(name.removeprefix("*"))
    return bool(name) and f".{host}".endswith(f".{name}")
