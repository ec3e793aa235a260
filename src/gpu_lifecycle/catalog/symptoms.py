"""These records let a catalog entry tell `doctor` and `verify` what is particular to its add-on."""

from collections.abc import Callable
from dataclasses import dataclass

from gpu_lifecycle.model.objects import Obj


@dataclass(frozen=True)
class Hint:
    """A hint explains a failing pod whose name, stuck container, log or events match `pattern`. The first wins."""

    pattern: str
    cause: str
    fix: str
    follows: bool = False  # Such a pod only waits for another one, which is the root cause if it is sick too.


@dataclass(frozen=True)
class Gpus:
    """This says how to find a vendor's GPUs on a node, and how to smoke-test them."""

    resource: str
    on_node: Callable[[Obj], bool]
    driver_version: Callable[[Obj], str]
    smoke_command: tuple[str, ...]
    smoke_image: str = "docker.io/library/ubuntu:24.04"  # Enough where the runtime injects the command.
    runtime_class: str = ""  # The smoke Job uses it if the cluster has it.
