"""This module runs the sandbox's child processes, none of which may outlive it."""

import socket
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

LOOPBACK = "127.0.0.1"


def free_ports(number: int) -> list[int]:
    return [_reserved_port() for _ in range(number)]


def _reserved_port() -> int:
    """Leave a port in TIME_WAIT. For a minute a server can ask for it, and the kernel gives it to nobody else."""
    with socket.create_server((LOOPBACK, 0)) as server, socket.create_connection(server.getsockname()):
        server.accept()[0].close()
        return int(server.getsockname()[1])


def guard_process_group() -> subprocess.Popen[bytes]:
    """Start a shell that kills this whole process group when this process ends, even by SIGKILL."""
    return subprocess.Popen(["sh", "-c", "read -r _; kill -9 0"], stdin=subprocess.PIPE)


class Child:
    """A child is a process that writes to a log file and inherits no environment variables."""

    def __init__(self, command: Sequence[str | Path], log: Path, variables: Mapping[str, str] | None = None) -> None:
        self.log = log
        with log.open("ab") as output:
            # No inherited variable may name a proxy or another cluster.
            self._process = subprocess.Popen(
                command,
                cwd=log.parent,
                env=dict(variables or {}),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )

    @property
    def has_ended(self) -> bool:
        return self._process.poll() is not None

    def stop(self) -> None:
        # Nothing in a sandbox is worth a graceful end, and Kueue can ignore SIGTERM.
        self._process.kill()
        self._process.wait()


def last_lines(log: Path, number: int = 6) -> str:
    return "\n".join(log.read_text(errors="replace").splitlines()[-number:])
