"""This module defines the labels and annotations that prove which stack owns an object. They are a stored format."""

import hashlib
import os
import re
from collections.abc import Iterable

from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import Kind, Obj, Ref, annotations_of, labels_of, owners_of, uid_of

FIELD_MANAGER = "gpu-lifecycle"
STACK_LABEL = "gpu-lifecycle/stack"
INSTALL_LABEL = "gpu-lifecycle/install"
# Labels get copied, by controllers and by people. This names the one object that they were meant for.
IDENTITY = "gpu-lifecycle/object"
KEEP = "gpu-lifecycle/keep"
# On an install's RBAC, which outlives its controller: `own`, `adopt` or `keep` the CRDs that the controller registers.
RUNTIME_CRDS = "gpu-lifecycle/runtime-crds"
STOPPED_REPLICAS = "gpu-lifecycle/stopped-replicas"
CONTENT_DIGEST = "gpu-lifecycle/digest"
VERSION = "gpu-lifecycle/version"
# Where an object shows a `secure:` value, so that a bundle can leave it out with no stack at hand.
SECRET_PLACES = "gpu-lifecycle/secret-places"
IGNORED_FIELDS = "gpu-lifecycle/ignored-fields"  # The `ignoreChanges` of one object, as a JSON list of paths.
BORROWED_LABELS = "gpu-lifecycle/borrowed-labels"
# On what a controller or a hook made. The label names the stack, and the annotation the install and that very object.
MADE_FOR = "gpu-lifecycle/made-for"
MAY_MAKE = "gpu-lifecycle/may-make"  # On a hook's Job: the names that were free when it started, and that it may take.
OWED_HOOKS = "owed-hooks.gpu-lifecycle"  # On the stack's Lease, before "/" and the name of an install.
HISTORY = "gpu-lifecycle/history"  # On the stack's Lease: the versions that each add-on has run, as JSON.
# Names the markers of stacks whose state is lost, and whose objects this run may therefore take over.
LOST_STACK_VARIABLE = "GPU_LIFECYCLE_LOST_STACK"
AGGREGATOR = "clusterrole-aggregation-controller"
HELM_RELEASE = "meta.helm.sh/release-name"
HELM_NAMESPACE = "meta.helm.sh/release-namespace"

_LABEL_VALUE = re.compile(r"[A-Za-z0-9]([A-Za-z0-9._-]{0,61}[A-Za-z0-9])?")
_MANAGER_LABELS = {
    "kustomize.toolkit.fluxcd.io/name": "Flux Kustomization",
    "helm.toolkit.fluxcd.io/name": "Flux HelmRelease",
    "argocd.argoproj.io/instance": "Argo CD application",
    "olm.owner": "OLM operator",
}


class Claimed(Obj):
    """This is an unmarked object that counts as a stack's own for one run. The cluster never sees the claim."""

    stack = install = ""


def claimed(obj: Obj, stack: str, install: str) -> Claimed:
    claim = Claimed(obj)
    claim.stack, claim.install = stack, install
    return claim


def is_marker(text: str) -> bool:
    return bool(_LABEL_VALUE.fullmatch(text))


def stack_id(project: str, stack: str) -> str:
    name = f"{project}.{stack}"
    if is_marker(name):
        return name
    readable = re.sub(r"[^A-Za-z0-9.-]", "-", name).lstrip(".-")[:50] or "stack"
    return f"{readable}-{hashlib.sha256(name.encode()).hexdigest()[:12]}"


def lost_stacks() -> list[str]:
    return [name for item in os.environ.get(LOST_STACK_VARIABLE, "").split(",") if (name := item.strip())]


def if_lost(stack: str) -> str:
    """Word the ways on for objects whose stack may have no state any more."""
    return (
        f"If the state of {stack} is lost, take its objects over with `gpu-lifecycle up --lost-stack {stack}` (under "
        f"plain Pulumi, {LOST_STACK_VARIABLE}={stack}), or remove them with `gpu-lifecycle reset --lost-stack {stack}`."
    )


def with_metadata(obj: Obj, section: str, entries: dict[str, str]) -> Obj:
    merged = {**(obj["metadata"].get(section) or {}), **entries}
    return {**obj, "metadata": {**obj["metadata"], section: merged}}


def marked(obj: Obj, stack: str, install: str = "") -> Obj:
    labels = {STACK_LABEL: stack, **({INSTALL_LABEL: install} if install else {})}
    return with_metadata(with_metadata(obj, "labels", labels), "annotations", {IDENTITY: Ref.of(obj).key})


def marking_stack(obj: Obj) -> str:
    genuine = annotations_of(obj).get(IDENTITY) == Ref.of(obj).key
    return labels_of(obj).get(STACK_LABEL, "") if genuine else ""


def owned_by(obj: Obj, stack: str) -> bool:
    if isinstance(obj, Claimed):
        return obj.stack == stack
    # `helm --take-ownership` leaves our markers in place.
    return marking_stack(obj) == stack and HELM_RELEASE not in annotations_of(obj)


def stamped_versions(objects: Iterable[Obj], addon: str) -> set[str]:
    """Return the versions of this add-on with which the stack last applied these objects."""
    stamps = (annotations_of(obj).get(VERSION, "").partition(" ") for obj in objects)
    return {version for name, _, version in stamps if name == addon and version}


def install_of(obj: Obj) -> str:
    return obj.install if isinstance(obj, Claimed) else labels_of(obj).get(INSTALL_LABEL, "")


def product_marks(obj: Obj, stack: str, install: str) -> Obj:
    return {"labels": {MADE_FOR: stack}, "annotations": {MADE_FOR: f"{install}/{uid_of(obj)}"}}


def made_for(obj: Obj, stack: str) -> str:
    """Name the install of this stack whose controller or hook made the object, or ""."""
    install, _, uid = annotations_of(obj).get(MADE_FOR, "").partition("/")
    return install if labels_of(obj).get(MADE_FOR) == stack and uid == uid_of(obj) else ""


def is_kept(obj: Obj) -> bool:
    return annotations_of(obj).get(KEEP) == "true"


def describe_owner(obj: Obj) -> str:
    """Say who claims this object, or "" if nobody does."""
    annotations = annotations_of(obj)
    if HELM_RELEASE in annotations:
        return f"Helm release {annotations.get(HELM_NAMESPACE, '?')}/{annotations[HELM_RELEASE]}"
    if stack := marking_stack(obj):
        return f"stack {stack}"
    return deployer_of(obj) or next((f"{owner['kind']} {owner['name']}" for owner in owners_of(obj)), "")


def deployer_of(obj: Obj) -> str:
    """Name the system, such as Argo CD or Flux, that reconciles this object with or without Helm, or ""."""
    annotations, labels = annotations_of(obj), labels_of(obj)
    if tracking := annotations.get("argocd.argoproj.io/tracking-id"):
        return f"Argo CD application {tracking.partition(':')[0]}"
    for label, manager in _MANAGER_LABELS.items():
        if label in labels:
            return f"{manager} {labels[label]}"
    if "olm.managed" in labels or any(key.startswith("operators.coreos.com/") for key in labels):
        return "Operator Lifecycle Manager"
    return "the cluster's add-on manager" if "addonmanager.kubernetes.io/mode" in labels else ""


def is_aggregation_ghost(obj: Obj) -> bool:
    """Recognise an aggregated ClusterRole that Kubernetes wrote again, bare, just after it was deleted."""
    managers = {entry.get("manager") for entry in obj["metadata"].get("managedFields") or []}
    # Once its last member is gone it has no rules, and so no field and no manager.
    is_empty = not (managers or labels_of(obj) or annotations_of(obj) or obj.get("rules") or obj.get("aggregationRule"))
    return Kind.of(obj) == kinds.CLUSTER_ROLE and (is_empty or managers == {AGGREGATOR})
