"""The supervisor runs one command in its own process session, and kills that session when it or the caller ends.

Pulumi's plugins have their own process groups, so they survive it, and one that does goes on writing to the cluster.
Each byte on stdin asks for a signal to the command. The end of stdin means that the caller has died.
"""

import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from typing import IO

import psutil

INTERRUPT, KILL = b"!", b"k"
_WIND_DOWN_SECONDS = 5
_GRACE_SECONDS = 20


def _obey(command: "subprocess.Popen[bytes]") -> None:
    interrupts = threading.Semaphore(0)

    def interrupt() -> None:
        # The first is often enough, and a second that comes while Pulumi winds down kills it before it frees the lock.
        while interrupts.acquire():
            command.send_signal(signal.SIGINT)
            time.sleep(_WIND_DOWN_SECONDS)

    threading.Thread(target=interrupt, daemon=True).start()
    while order := os.read(sys.stdin.fileno(), 1):
        if order == KILL:
            command.kill()
        else:
            interrupts.release()
    # Killed, Pulumi would leave its lock, and perhaps a state file half written. Two interrupts end it at once.
    interrupts.release(2)
    time.sleep(_WIND_DOWN_SECONDS + _GRACE_SECONDS)
    command.kill()


def _pass_on(source: IO[bytes], target: int) -> None:
    """Copy the command's output to ours, so that it does not die of a broken pipe when the caller is gone."""
    while chunk := os.read(source.fileno(), 2**16):
        with suppress(OSError), os.fdopen(target, "wb", closefd=False) as output:
            output.write(chunk)


def _kill_session() -> None:
    killed = {os.getpid()}
    # Again and again, as one of them may have been starting another.
    while members := [pid for pid in psutil.pids() if pid not in killed and _is_member(pid)]:
        killed.update(members)
        for pid in members:
            with suppress(OSError):
                os.kill(pid, signal.SIGKILL)


def _is_member(pid: int) -> bool:
    try:
        return pid > 0 and os.getsid(pid) == os.getpid()
    except OSError:
        return False


def main() -> None:
    if not _is_member(os.getpid()):
        sys.exit("The supervisor must be started as the leader of a new session.")
    command = subprocess.Popen(sys.argv[1:], stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    streams = ((command.stdout, sys.stdout.fileno()), (command.stderr, sys.stderr.fileno()))
    copiers = [threading.Thread(target=_pass_on, args=pair, daemon=True) for pair in streams]
    for thread in (*copiers, threading.Thread(target=_obey, args=(command,), daemon=True)):
        thread.start()
    code = command.wait()
    _kill_session()
    for thread in copiers:
        thread.join(_GRACE_SECONDS)
    sys.exit(code if code >= 0 else 128 - code)


if __name__ == "__main__":
    main()
