"""This module says what charts' programs commonly do, for pods that no stand-in of their own plays."""

import re
from collections.abc import Callable, Iterator

from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import Kind, Obj, Ref, dig, labels_of, namespace_of, owners_of
from gpu_lifecycle.model.ownership import INSTALL_LABEL
from gpu_lifecycle.model.releases import hook_events
from gpu_lifecycle.model.workloads import containers

Lookup = Callable[[Ref], Obj | None]

CALLERS = (*kinds.REGISTRATIONS, kinds.CRD)
_SECRET_FLAG = re.compile(r"(?:^|\s)--?[\w-]*(?i:secret(?:-?name)?)[= ]([a-z0-9][a-z0-9.-]*)(?=\s|$)")
_NO_AUTHORITY = (None, "", "Cg==")  # Kubebuilder's placeholder is a line break.
_SETTING_UP = ("pre-install", "post-install", "pre-upgrade", "post-upgrade")
_POD_MAKERS = (*kinds.WORKLOADS, kinds.REPLICA_SET)


def lineage(pod: Obj, get: Lookup) -> Iterator[Obj]:
    """Yield a pod and then the workloads above it, such as its ReplicaSet and that one's Deployment."""
    obj: Obj | None = pod
    while obj:
        yield obj
        owners = (Kind.parse(o["apiVersion"], o["kind"]).named(o["name"], namespace_of(pod)) for o in owners_of(obj))
        obj = next((get(owner) for owner in owners if owner.kind in _POD_MAKERS), None)


def is_of_a_stack(pod: Obj, get: Lookup) -> bool:
    return any(INSTALL_LABEL in labels_of(obj) for obj in lineage(pod, get))


def secrets_to_make(pod: Obj, get: Lookup, authority: str) -> list[Obj]:
    """Return the missing Secrets that the command line of an install or upgrade hook names, as a certificate hook's."""
    lines = (" ".join([*(each.get("command") or []), *(each.get("args") or [])]) for each in containers(pod))
    names = sorted({name for line in lines for name in _SECRET_FLAG.findall(line)})
    if not names or not any(event in _SETTING_UP for obj in lineage(pod, get) for event in hook_events(obj)):
        return []
    secrets = (kinds.SECRET.new(name, namespace_of(pod), data={"ca.crt": authority}) for name in names)
    return [secret for secret in secrets if not get(Ref.of(secret))]


def _clients_of(obj: Obj) -> list[Obj]:
    """Return each place where a webhook configuration, an APIService or a CRD names a backend and its CA."""
    if Kind.of(obj) in kinds.WEBHOOKS:
        return [hook["clientConfig"] for hook in obj.get("webhooks") or []]
    if Kind.of(obj) == kinds.API_SERVICE:
        return [obj["spec"]]
    return [dig(obj, "spec", "conversion", "webhook", "clientConfig", default={})]


def _calls(client: Obj, services: set[Ref]) -> bool:
    service = client.get("service") or {}
    return kinds.SERVICE.named(service.get("name", ""), service.get("namespace", "")) in services


def missing_authority(obj: Obj, services: set[Ref], authority: str) -> Obj:
    """Return the patch that gives a CA to an object's calls to these Services that lack one. It may be empty."""

    def addition(client: Obj) -> Obj:
        has_none = client.get("caBundle") in _NO_AUTHORITY and not client.get("insecureSkipTLSVerify")
        is_due = has_none and _calls(client, services)
        return {"caBundle": authority} if is_due else {}

    if not any(map(addition, _clients_of(obj))):
        return {}
    if Kind.of(obj) in kinds.WEBHOOKS:
        return {
            "webhooks": [
                {**hook, "clientConfig": hook["clientConfig"] | addition(hook["clientConfig"])}
                for hook in obj["webhooks"]
            ]
        }
    bundle = {"caBundle": authority}
    return {
        "spec": bundle if Kind.of(obj) == kinds.API_SERVICE else {"conversion": {"webhook": {"clientConfig": bundle}}}
    }
