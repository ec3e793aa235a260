"""After a refusal, Pulumi interrupts a program that has not ended yet. This module keeps the refusal readable."""

import signal
import sys
import threading
import warnings
from types import FrameType


def hide_interrupts() -> None:
    """Let an interrupt end the program as usual, but without Python's reports on the work that it cut short."""
    # An inline program runs in a thread, and the process is its host's.
    is_main = threading.current_thread() is threading.main_thread()
    if is_main and signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, _end_quietly)


def _end_quietly(number: int, frame: FrameType | None) -> None:
    # Which errors follow depends on where the interrupt lands, so they cannot be told apart by their type.
    sys.excepthook = sys.unraisablehook = threading.excepthook = _report_nothing
    warnings.simplefilter("ignore")
    signal.default_int_handler(number, frame)


def _report_nothing(*error: object) -> None:
    pass
