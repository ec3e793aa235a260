"""This module handles container image names, and the fields in which objects hold them."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from gpu_lifecycle.model.objects import Obj
from gpu_lifecycle.model.values import at_path, leaves
from gpu_lifecycle.model.workloads import containers

_NAME = re.compile(r"[\w.:-]+(/[\w.-]+)+(:[\w.-]+)?(@sha256:\w+)?|[a-z][\w.-]*(:[\w.-]+|@sha256:\w+)")
_VARIABLE = re.compile(r"RELATED_IMAGE_\w+|\w*IMAGE(_NAME)?")
# With a registry and a tag, little but an image looks like this. It may be the value of a flag.
_FULL_NAME = re.compile(r"(--[\w.-]+=)?[\w-]+(\.[\w-]+)+(:\d+)?(/[\w.-]+)+(:[\w.-]+(@sha256:\w+)?|@sha256:\w+)")
_FLAG = re.compile(r"--[\w-]*image=")


@dataclass(frozen=True)
class ImageField:
    """This points at an image name: `holder[key]` has `prefix` and the name's start, other fields the `rest`."""

    holder: Any
    key: str | int
    prefix: str = ""
    rest: str = ""
    is_used: bool = True
    per_os: bool = False  # The operator appends each node's operating system to the tag.

    @property
    def image(self) -> str:
        return str(self.holder[self.key]).removeprefix(self.prefix) + self.rest

    def mirror(self, registry: str) -> None:
        self.holder[self.key] = self.prefix + mirrored(self.image, registry).removesuffix(self.rest)


def qualified(image: str) -> str:
    """Add the registry and namespace that a container runtime assumes."""
    host, slash, _ = image.partition("/")
    if not slash:
        return f"docker.io/library/{image}"
    return image if "." in host or ":" in host or host == "localhost" else f"docker.io/{image}"


def mirrored(image: str, registry: str) -> str:
    """Replace the image's registry host with `registry`, and keep its path."""
    if image.startswith(f"{registry}/"):
        return image
    return f"{registry}/{qualified(image).partition('/')[2]}"


def pod_images(workload: Obj) -> Iterator[ImageField]:
    """Yield the images that a workload runs, and those that its variables and flags tell it to start."""
    for container in containers(workload):
        if container.get("image"):
            yield ImageField(container, "image")
        for variable in container.get("env") or []:
            if _VARIABLE.fullmatch(variable["name"]) and _NAME.fullmatch(variable.get("value") or ""):
                yield ImageField(variable, "value")
        for index, argument in enumerate(container.get("args") or []):
            if (flag := _FLAG.match(str(argument))) and _NAME.fullmatch(argument, flag.end()):
                yield ImageField(container["args"], index, prefix=flag.group())


def named_images(obj: Obj) -> Iterator[ImageField]:
    """Yield what an object's `spec` shows to be an image, by a field called `image` or by its own form."""
    for path, value in leaves(obj.get("spec", {}), ("spec",)):
        full = _FULL_NAME.fullmatch(value) if isinstance(value, str) else None
        if full or (path[-1] == "image" and isinstance(value, str) and _NAME.fullmatch(value) and ":" in value):
            yield ImageField(at_path(obj, path[:-1]), path[-1], prefix=(full and full[1]) or "")
