"""This module finds the images that a stack runs, and points them at a mirror."""

import base64
import json
from collections.abc import Iterator, Sequence

from gpu_lifecycle.catalog import serving
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.images import ImageField, named_images, pod_images
from gpu_lifecycle.model.objects import Kind, Obj, Ref
from gpu_lifecycle.model.settings import PullSecret, StackSettings
from gpu_lifecycle.model.workloads import pod_spec
from gpu_lifecycle.plan.installs import Install
from gpu_lifecycle.teardown.order import Stage


def image_fields(install: Install) -> Iterator[ImageField]:
    """Yield the images of an install's pods and hooks, and those that its resources have a controller start."""
    for obj in (*install.objects, *install.hook_objects):
        kind, entry = Kind.of(obj), serving(Kind.of(obj).group)
        yield from pod_images(obj) if kind in kinds.WORKLOADS else entry.operands.images(obj) if entry else ()
        if not install.is_built_in and (kind in kinds.WORKLOADS or not kinds.is_built_in(kind)):
            yield from named_images(obj)


def use_mirror(installs: Sequence[Install], settings: StackSettings) -> None:
    """Set the mirror and pull secrets in rendered objects, which works for every chart and for `manifests`."""
    objects = [obj for install in installs for obj in (*install.objects, *install.hook_objects)]
    names = [secret.name for secret in settings.image_pull_secrets]
    for field in (field for install in installs for field in image_fields(install)) if settings.image_registry else ():
        field.mirror(settings.image_registry or "")
    for obj in objects if names else ():
        _use_pull_secrets(obj, names)
    planned = set(map(Ref.of, objects))
    # The first install in a namespace is the last to go.
    for install in installs:
        for secret in filter(lambda secret: secret.username, settings.image_pull_secrets):
            obj = _login_secret(secret, install.namespace, secret.registry or settings.image_registry or "")
            if Ref.of(obj) not in planned:
                planned.add(Ref.of(obj))
                install.users_objects.add(Ref.of(obj))
                install.phases[Stage.CONFIGURATION].append(obj)


def _use_pull_secrets(obj: Obj, names: Sequence[str]) -> None:
    if Kind.of(obj) in kinds.WORKLOADS:
        listed = pod_spec(obj).setdefault("imagePullSecrets", [])
        listed += [{"name": name} for name in names if {"name": name} not in listed]
    elif entry := serving(Kind.of(obj).group):
        entry.operands.use_pull_secrets(obj, names)


def _login_secret(secret: PullSecret, namespace: str, registry: str) -> Obj:
    logins = json.dumps(secret.docker_config(registry.partition("/")[0]))
    data = {".dockerconfigjson": base64.b64encode(logins.encode()).decode()}
    return kinds.SECRET.new(secret.name, namespace, type="kubernetes.io/dockerconfigjson", data=data)
