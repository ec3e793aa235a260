"""Upstream's renders and the sample charts, changed just enough for the fake's stand-ins to play their controllers."""

from functools import cache
from pathlib import Path

import yaml

from gpu_lifecycle.catalog import amd, kmm, kueue, nfd, nvidia
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import Kind, dig
from gpu_lifecycle.model.workloads import pod_spec
from tests.fake import addons
from tests.support.sources import upstream, variant

_CA = kinds.VALIDATING_WEBHOOKS.among(addons.kueue())[0]["webhooks"][0]["clientConfig"]["caBundle"]
_PROGRAMS = {"kueue": kueue, "nfd-master": nfd, "gpu-operator": nvidia, "amd-operator": amd, "kmm": kmm}


def rendered(addon, render=None, **settings):
    return {"manifests": _objects(upstream(addon, render)["manifests"]), **settings}


@cache
def _objects(path):
    """The fake knows a program by its container's name, and injects no CA."""
    objects = list(filter(None, yaml.load_all(Path(path).read_text(), yaml.CSafeLoader)))
    for obj in objects:
        if Kind.of(obj) in kinds.LONG_RUNNING:
            container = pod_spec(obj)["containers"][0]
            names = (name for name, module in _PROGRAMS.items() if module.ENTRY.is_controller(obj))
            is_worker = container.get("command") == ["nfd-worker"]
            container["name"] = "nfd-worker" if is_worker else next(names, container["name"])
        for hook in filter(None, [*obj.get("webhooks", ()), dig(obj, "spec", "conversion", "webhook")]):
            hook["clientConfig"]["caBundle"] = _CA
    return objects


def nvidia_chart(folder, version=None, changes=(), **settings):
    return variant("nvidia", folder, version, {"- name: operator": "- name: gpu-operator", **dict(changes)}, **settings)


def nfd_chart(folder, changes=(), **settings):
    return variant("nfd", folder, None, {"- name: {{ $role }}": "- name: nfd-{{ $role }}", **dict(changes)}, **settings)
