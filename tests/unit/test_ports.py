import socket

from gpu_lifecycle.sandbox.processes import LOOPBACK, free_ports


def test_a_free_port_is_given_to_nobody_else_until_its_server_binds_it():
    reserved, given = set(free_ports(100)), set()
    for _ in range(2000):
        with socket.create_server((LOOPBACK, 0)) as other:
            given.add(other.getsockname()[1])

    assert len(reserved) == 100 and reserved.isdisjoint(given)
    for port in reserved:
        socket.create_server((LOOPBACK, port)).close()
