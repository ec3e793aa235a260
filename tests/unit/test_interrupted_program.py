"""What a program prints when Pulumi interrupts it."""

import signal
import subprocess
import sys

PROGRAM = """
import atexit, signal, threading
from gpu_components.interrupts import hide_interrupts

async def waiting():
    try:
        await Pause()
    finally:
        raise RuntimeError("no running event loop")

class Pause:
    def __await__(self):
        yield

def leave_work_half_done():
    started = waiting()
    started.send(None)
    del started
    waiting()
    thread = threading.Thread(target=lambda: 1 / 0)
    thread.start()
    thread.join()

signal.signal(signal.SIGINT, signal.default_int_handler)
atexit.register(print, "cleaned up")
atexit.register(leave_work_half_done)
"""


def run(*lines):
    return subprocess.run(
        [sys.executable, "-c", PROGRAM + "\n".join(lines)], capture_output=True, text=True, timeout=120, check=False
    )


def test_an_interrupted_program_cleans_up_and_reports_none_of_its_unfinished_work():
    done = run("hide_interrupts()", "signal.raise_signal(signal.SIGINT)")

    assert (done.returncode, done.stdout, done.stderr) == (-signal.SIGINT, "cleaned up\n", "")


def test_without_an_interrupt_every_error_is_reported():
    done = run("hide_interrupts()", "raise ValueError('a bug')")

    for report in ("ValueError: a bug", "no running event loop", "was never awaited", "ZeroDivisionError"):
        assert report in done.stderr


def test_a_program_keeps_its_own_handler():
    handler = "signal.signal(signal.SIGINT, lambda *_: print('mine'))"

    assert run(handler, "hide_interrupts()", "signal.raise_signal(signal.SIGINT)").stdout == "mine\ncleaned up\n"


def test_an_inline_program_leaves_the_interrupt_to_its_host():
    inline = "ThreadPoolExecutor().submit(hide_interrupts).result()"
    done = run("from concurrent.futures import ThreadPoolExecutor", inline, "signal.raise_signal(signal.SIGINT)")

    assert "KeyboardInterrupt" in done.stderr
