"""The virtual clock stands in for `time` and `datetime` in the product's modules, so that no test really waits."""

import importlib
import pkgutil
import sys
import time
from concurrent.futures import Future, ThreadPoolExecutor
from datetime import UTC, datetime
from functools import cache

_START = float(int(time.time()))


class Clock:
    def __init__(self):
        self.elapsed = 1.0

    def __getattr__(self, name):
        return getattr(time, name)

    def monotonic(self):
        return self.elapsed

    def time(self):
        return _START + self.elapsed

    def sleep(self, seconds):
        self.elapsed += seconds

    def stamp(self):
        return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(self.time()))


class _LikeDatetime(type):
    def __instancecheck__(cls, value):
        return isinstance(value, datetime)


class SerialPool(ThreadPoolExecutor):
    """The pool works in the caller's thread, so that requests have a fixed order."""

    def map(self, work, *items):
        return map(work, *items)

    def submit(self, work, /, *arguments, **options):
        future = Future()
        try:
            future.set_result(work(*arguments, **options))
        except Exception as error:
            future.set_exception(error)
        return future


@cache
def _places():
    """The CLI imports lazily, so every module is imported first. The sandbox and the toolchain keep real time."""
    skipped = ("__main__", "gpu_lifecycle.sandbox", "gpu_lifecycle.toolchain")
    names = [
        module.name
        for package in ("gpu_lifecycle", "gpu_components")
        for module in pkgutil.walk_packages(importlib.import_module(package).__path__, f"{package}.")
        if not any(part in module.name for part in skipped)
    ]
    for name in names:
        importlib.import_module(name)
    real = {"time": time, "datetime": datetime, "ThreadPoolExecutor": ThreadPoolExecutor}
    modules = [sys.modules[name] for name in names]
    return [(module, key) for module in modules for key, value in real.items() if vars(module).get(key) is value]


def take_over(patches, clock):
    class Datetime(datetime, metaclass=_LikeDatetime):
        @classmethod
        def now(cls, tz=UTC):
            return datetime.fromtimestamp(clock.time(), tz)

    stand_ins = {"time": clock, "datetime": Datetime, "ThreadPoolExecutor": SerialPool}
    for module, key in _places():
        patches.setattr(module, key, stand_ins[key])
