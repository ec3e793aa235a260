"""This module tunes Python's garbage collector for a process of ours that lives for one run."""

import atexit
import gc
from functools import cache


@cache
def collect_rarely() -> None:
    """Search for reference cycles seldom, and not at exit, where Pulumi would wait for the search.

    Most of what a run allocates is parsed JSON or YAML, which holds no cycles.
    """
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
