"""This module starts, stops and reaches a sandbox from outside it."""

import fcntl
import os
import re
import shutil
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path

from gpu_lifecycle.cluster.client import Cluster
from gpu_lifecycle.cluster.credentials import load_file_credentials
from gpu_lifecycle.cluster.transport import Transport
from gpu_lifecycle.model.errors import ConfigError, DeadlineError, ToolError
from gpu_lifecycle.model.progress import wait_until
from gpu_lifecycle.sandbox.controlplane import CONTEXT, START_SECONDS
from gpu_lifecycle.sandbox.processes import last_lines
from gpu_lifecycle.sandbox.supervisor import OPTIONS_FILE, PID_FILE, READY_FILE, Options
from gpu_lifecycle.toolchain.locate import cache_root

SAMPLE_CHARTS = Path(__file__).parent / "charts"
_STOP_SECONDS = 15


class Sandbox:
    """This is a handle on the sandbox in one folder, whether or not it is running."""

    context = CONTEXT

    def __init__(self, folder: Path) -> None:
        self.folder = folder.absolute()
        self.kubeconfig = self.folder / "kubeconfig"
        self._supervisor: subprocess.Popen[bytes] | None = None

    @classmethod
    def named(cls, name: str) -> "Sandbox":
        if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,62}", name):
            raise ConfigError(f"'{name}' is not a valid sandbox name. Use letters, digits, '-' and '_'.")
        return cls(cache_root() / "sandboxes" / name)

    @cached_property
    def cluster(self) -> Cluster:
        return Cluster(Transport(lambda: load_file_credentials(str(self.kubeconfig), CONTEXT)))

    @property
    def exists(self) -> bool:
        return (self.folder / OPTIONS_FILE).is_file()

    @property
    def pid(self) -> int | None:
        """Return the supervisor's process id, or None if it is not running."""
        with suppress(FileNotFoundError), (self.folder / PID_FILE).open() as pid_file:
            try:
                fcntl.flock(pid_file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return int(pid_file.read() or 0) or None
        return None

    def start(self, options: Options) -> None:
        self._make_folder()
        (self.folder / OPTIONS_FILE).write_text(options.model_dump_json())
        log = self.folder / "supervisor.log"
        with log.open("wb") as output:
            supervisor = self._supervisor = subprocess.Popen(
                [sys.executable, "-P", "-m", "gpu_lifecycle.sandbox.supervisor", self.folder],
                stdin=subprocess.DEVNULL if options.detached else subprocess.PIPE,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )

        def starting() -> str | None:
            if supervisor.poll() is not None:
                raise ToolError(f"The sandbox did not start.\n{last_lines(log, 10)}")
            return None if (self.folder / READY_FILE).exists() else "the control plane is starting"

        try:
            wait_until("the sandbox", starting, START_SECONDS)
        except BaseException:
            supervisor.kill()
            supervisor.wait()
            self.stop()
            raise

    def stop(self) -> None:
        """End every process and delete the folder."""
        if pid := self.pid:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGTERM)
                try:
                    wait_until("the sandbox to stop", lambda: "it still runs" if self.pid else None, _STOP_SECONDS)
                except DeadlineError:
                    os.killpg(pid, signal.SIGKILL)
        if self._supervisor:
            self._supervisor.communicate()
            self._supervisor = None
        if self.exists:
            shutil.rmtree(self.folder)

    def _make_folder(self) -> None:
        if self.pid:
            raise ConfigError(f"A sandbox already runs in {self.folder}. Stop it with `gpu-lifecycle sandbox down`.")
        self.stop()
        try:
            self.folder.mkdir(parents=True, mode=0o700)
        except OSError as error:
            raise ConfigError(f"Cannot make {self.folder} for the sandbox: {error.strerror}.") from error


@contextmanager
def running_sandbox(folder: Path, options: Options) -> Iterator[Sandbox]:
    sandbox = Sandbox(folder)
    sandbox.start(options)
    try:
        yield sandbox
    finally:
        sandbox.stop()
