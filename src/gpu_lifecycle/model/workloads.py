"""This module reads workloads and pods, and the webhook configurations and APIServices that call them."""

import re
from collections.abc import Iterable, Iterator

from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import Kind, Obj, Ref, dig, namespace_of
from gpu_lifecycle.model.values import leaves
from gpu_lifecycle.model.view import Reader

HOPELESS = ("CrashLoopBackOff", "ImagePullBackOff", "ErrImagePull", "InvalidImageName", "CreateContainerConfigError")
SKIP_AWAIT = "pulumi.com/skipAwait"
_CONFIGURATION_FIELDS = {
    ("configMap", "name"): kinds.CONFIG_MAP,
    ("configMapRef", "name"): kinds.CONFIG_MAP,
    ("configMapKeyRef", "name"): kinds.CONFIG_MAP,
    ("secret", "name"): kinds.SECRET,
    ("secret", "secretName"): kinds.SECRET,
    ("secretRef", "name"): kinds.SECRET,
    ("secretKeyRef", "name"): kinds.SECRET,
    ("imagePullSecrets", "name"): kinds.SECRET,
}


def pod_spec(obj: Obj) -> Obj:
    holder = dig(obj, "spec", "jobTemplate", default=obj)
    spec: Obj = obj["spec"] if Kind.of(obj) == kinds.POD else dig(holder, "spec", "template", "spec", default={})
    return spec


def containers(obj: Obj) -> list[Obj]:
    return [*(pod_spec(obj).get("initContainers") or []), *(pod_spec(obj).get("containers") or [])]


def account_of(workload: Obj) -> Ref:
    spec = pod_spec(workload)
    name = spec.get("serviceAccountName") or spec.get("serviceAccount") or "default"
    return kinds.SERVICE_ACCOUNT.named(name, namespace_of(workload))


def configuration_of(workload: Obj) -> Iterator[Ref]:
    """Yield the Secrets and ConfigMaps that a workload's pods read."""
    for path, value in leaves(pod_spec(workload)):
        names = [part for part in path if isinstance(part, str)]
        if len(names) > 1 and (kind := _CONFIGURATION_FIELDS.get((names[-2], names[-1]))):
            yield kind.named(str(value), namespace_of(workload))


def required_node_labels(workload: Obj) -> set[str]:
    spec = pod_spec(workload)
    required = dig(spec, "affinity", "nodeAffinity", "requiredDuringSchedulingIgnoredDuringExecution", default={})
    expressions = [e for term in required.get("nodeSelectorTerms", []) for e in term.get("matchExpressions", [])]
    return {*spec.get("nodeSelector", {}), *(expression["key"] for expression in expressions)}


def image_name(container: Obj) -> str:
    """Return the bare name of a container's image: `kueue` for registry.example/team/kueue:v1@sha256:..."""
    return str(container.get("image", "")).partition("@")[0].rpartition("/")[2].partition(":")[0]


def image_tag(container: Obj) -> str:
    return str(container.get("image", "")).partition("@")[0].rpartition("/")[2].partition(":")[2]


def version_by_image(workloads: Iterable[Obj], name: str, prefix: str) -> str:
    """Read a version from the tag of the image of this name, or return ""."""
    tags = (image_tag(each) for obj in workloads for each in containers(obj) if image_name(each) == name)
    return next((prefix + tag.removeprefix("v") for tag in tags if re.match(r"v?\d+\.\d+\.\d+", tag)), "")


def runs_image(obj: Obj, name: str) -> bool:
    """Tell whether a workload runs the named image. A prefix may come before the name, as mirrors often add one."""
    return any(f"-{image_name(container)}".endswith(f"-{name}") for container in containers(obj))


def selector_of(workload: Obj) -> dict[str, str]:
    labels: dict[str, str] = dig(workload, "spec", "selector", "matchLabels", default={})
    return labels


def matches(selector: Obj, labels: dict[str, str]) -> bool:
    """Tell whether labels satisfy a label selector."""

    def holds(term: Obj) -> bool:
        key, operator = term.get("key", ""), term.get("operator", "")
        found = key in labels and (operator in ("Exists", "DoesNotExist") or labels[key] in term.get("values", []))
        return found == (operator in ("In", "Exists"))

    wanted = selector.get("matchLabels") or {}
    return wanted.items() <= labels.items() and all(map(holds, selector.get("matchExpressions") or []))


def as_selector(labels: dict[str, str]) -> str:
    return ",".join(f"{key}={value}" for key, value in sorted(labels.items()))


def has_ended(pod: Obj) -> bool:
    return dig(pod, "status", "phase") in ("Succeeded", "Failed")


def replicas(workload: Obj) -> int:
    return int(dig(workload, "spec", "replicas", default=1))


def outdated_replicas(workload: Obj) -> int:
    """Count the pods of an earlier revision."""
    status = workload.get("status", {})
    return int(status.get("replicas", 0) - status.get("updatedReplicas", 0))


def container_statuses(pod: Obj) -> list[Obj]:
    return [s for key in ("initContainerStatuses", "containerStatuses") for s in dig(pod, "status", key, default=[])]


def hopeless_reasons(pods: Iterable[Obj]) -> list[str]:
    """Return the reasons for which the pods' containers wait, where those do not pass by themselves."""
    waiting = {dig(status, "state", "waiting", "reason") for pod in pods for status in container_statuses(pod)}
    return sorted(waiting.intersection(HOPELESS))


def has_ready_endpoint(reader: Reader, service: Ref) -> bool:
    slices = reader.each(kinds.ENDPOINT_SLICE, service.namespace, labels=f"kubernetes.io/service-name={service.name}")
    return any(dig(e, "conditions", "ready", default=True) for each in slices for e in each.get("endpoints") or [])


def backends(registration: Obj) -> set[Ref | None]:
    """Return the Services that a webhook configuration or APIService calls. None stands for anything else."""
    if Kind.of(registration) == kinds.API_SERVICE:
        services = [dig(registration, "spec", "service")]
    else:
        services = [dig(hook, "clientConfig", "service") for hook in registration.get("webhooks") or []]
    return {kinds.SERVICE.named(s["name"], s["namespace"]) if s else None for s in services}


def selects(service: Obj, workload: Obj) -> bool:
    """Tell whether a Service sends traffic to a pod, or to a workload's pods."""
    template = workload if Kind.of(workload) == kinds.POD else dig(workload, "spec", "template")
    selector = dig(service, "spec", "selector", default={})
    return (
        bool(selector)
        and service["metadata"].get("namespace") == workload["metadata"].get("namespace")
        and selector.items() <= dig(template, "metadata", "labels", default={}).items()
    )
