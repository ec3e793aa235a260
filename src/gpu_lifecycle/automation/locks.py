"""This module explains a locked stack: who holds the lock, whether that process still runs, and what to do."""

import re
import shlex
import socket

import psutil

# The rest of Pulumi's line is the lock's address, which can hold the backend's password.
_HOLDER = re.compile(r"created by (?P<user>\S*)@(?P<host>\S*) \(pid (?P<pid>\d+)\) at (?P<time>\S+)")
_ON_PULUMI_CLOUD = "[409] Conflict"


def explain_lock(stack: str, printed: str) -> str:
    cancel = f"`pulumi cancel --stack {shlex.quote(stack)}`"
    if _ON_PULUMI_CLOUD in printed:
        return (
            f"Another run is updating stack {stack}. Nothing was changed. Wait for that run; Pulumi Cloud shows who "
            f"started it. Use {cancel} only if you know that it was killed, because that command stops a live run "
            "midway."
        )
    holders = list(_HOLDER.finditer(printed))
    names = "; ".join("{user} on {host}, process {pid}, since {time}".format(**each.groupdict()) for each in holders)
    here = [each for each in holders if each["host"] == socket.gethostname()]
    alive = [each for each in here if _is_running(int(each["pid"]))]
    if holders and here == holders and not alive:
        return (
            f"Stack {stack} has a stale lock ({names}): that process no longer runs on this machine. Release the lock "
            f"with {cancel} and run again. The next run finishes what the interrupted run began."
        )
    held = f"Another run holds the lock of stack {stack}{f' ({names})' if names else ''}. Nothing was changed."
    if alive:
        return f"{held} That process is still running, so wait for it to finish."
    return (
        f"{held} Wait for that run. If it was killed, release the lock with {cancel}. Make sure of that first, or two "
        "runs could change the cluster at once."
    )


def _is_running(pid: int) -> bool:
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.Error as error:
        return not isinstance(error, psutil.NoSuchProcess)
