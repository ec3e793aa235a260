"""The world does what Kubernetes' own controllers would, at once, until nothing changes any more."""

import json
import zlib

from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import (
    Kind,
    Ref,
    dig,
    finalizers_of,
    has_labels,
    holds,
    is_terminating,
    labels_of,
    name_of,
    namespace_of,
    owners_of,
    uid_of,
)
from gpu_lifecycle.model.ownership import INSTALL_LABEL
from gpu_lifecycle.model.releases import hook_events
from gpu_lifecycle.model.workloads import pod_spec, selects
from gpu_lifecycle.sandbox.kubelet import FAILURE, exits_at_once, is_failure, runs_command
from gpu_lifecycle.sandbox.nodes import REBOOT, REBOOTING, is_held, status_after_boot
from gpu_lifecycle.sandbox.programs.habits import CALLERS, is_of_a_stack, missing_authority, secrets_to_make
from tests.fake.acts import conditions, ensure, has_room_for, is_ready, report
from tests.fake.addons import AUTHORITY
from tests.fake.fields import merged
from tests.fake.programs import PROGRAMS
from tests.fake.served import kind_defined_by
from tests.fake.store import CONTROLLER, CRD_CLEANUP, JOB_UID, TEST, slice_of

UNPULLABLE = "unpullable"  # No image with this word in it can be pulled.
_MOST_PASSES = 400
_REVISION = "controller-revision-hash"


def settle(store):
    store.who = CONTROLLER
    try:
        for _ in range(_MOST_PASSES):
            if not store.dirty:
                return
            dirty, store.dirty = store.dirty, set()
            for watched, controller in _CONTROLLERS:
                if watched is None or not dirty.isdisjoint(watched):
                    controller(store)
        last = ", ".join(f"{write.verb} {write.ref}" for write in store.writes[-5:])
        raise AssertionError(f"The controllers fight. Their last writes: {last}.")
    finally:
        store.who = TEST


def _collect_garbage(store):
    """An owner of a kind that is not served cannot be looked up, so what it owns stays."""
    objects = store.everything()
    uids = {obj["metadata"]["uid"] for obj in objects}
    for obj in objects:
        owners = obj["metadata"].get("ownerReferences")
        if owners and not any(owner["uid"] in uids for owner in owners):
            is_known = all(Kind.parse(owner["apiVersion"], owner["kind"]) in store.routes.by_kind for owner in owners)
            if is_known and not is_terminating(obj):
                store.delete(Ref.of(obj))


def _establish_crds(store):
    for crd in store.all(kinds.CRD):
        if not holds(crd, "Established"):
            accepted = conditions(store, crd, NamesAccepted=(True, "NoConflicts"), Established=(True, "Accepted"))
            report(store, crd, conditions=accepted, acceptedNames=crd["spec"]["names"])


def _finalize_crds(store):
    for crd in store.all(kinds.CRD):
        if CRD_CLEANUP in finalizers_of(crd):
            kind = kind_defined_by(crd)
            contents = store.all(kind)
            if not contents:
                others = [name for name in finalizers_of(crd) if name != CRD_CLEANUP]
                store.patch(Ref.of(crd), {"metadata": {"finalizers": others}})
                continue
            report(store, crd, conditions=conditions(store, crd, Terminating=(True, "InstanceDeletionInProgress")))
            for obj in () if store.conversion_error(contents, kind.api_version) else contents:
                store.delete(Ref.of(obj))


def _finalize_namespaces(store):
    for namespace in filter(is_terminating, store.all(kinds.NAMESPACE)):
        served = store.routes.by_kind
        contents = [o for o in store.everything() if namespace_of(o) == name_of(namespace) and Kind.of(o) in served]
        unreadable = [obj for obj in contents if store.conversion_error([obj], served[Kind.of(obj)].storage)]
        for obj in contents:
            if obj not in unreadable:
                store.delete(Ref.of(obj))
        if not contents and not store.routes.stale:
            store.patch(Ref.of(namespace), {"spec": {"finalizers": None}})
            continue
        stale = ", ".join(
            f"{version}: stale GroupVersion discovery: {version}" for version in sorted(store.routes.stale)
        )
        held = sorted({name for obj in contents for name in finalizers_of(obj)})
        found = conditions(
            store,
            namespace,
            NamespaceDeletionDiscoveryFailure=(bool(stale), "DiscoveryFailed", f"Discovery failed for: {stale}"),
            NamespaceDeletionContentFailure=(bool(unreadable), "ContentDeletionFailed"),
            NamespaceContentRemaining=(bool(contents), "SomeResourcesRemain"),
            NamespaceFinalizersRemaining=(bool(held), "SomeFinalizersRemain", f"Remaining: {', '.join(held)}"),
        )
        report(store, namespace, conditions=found)


def _furnish_namespaces(store):
    for namespace in store.all(kinds.NAMESPACE):
        ensure(store, kinds.SERVICE_ACCOUNT.new("default", name_of(namespace)))
        ensure(store, kinds.CONFIG_MAP.new("kube-root-ca.crt", name_of(namespace)))


def _revision(workload):
    return f"{zlib.crc32(json.dumps(workload['spec']['template'], sort_keys=True).encode()):08x}"


def _owned(store, kind, owner):
    found = store.all(kind, namespace_of(owner))
    return [obj for obj in found if any(each["uid"] == uid_of(owner) for each in owners_of(obj))]


def _roll_deployments(store):
    """The old pods end as the new ones start, even if those never become ready."""
    for deployment in store.all(kinds.DEPLOYMENT):
        name, spec = f"{name_of(deployment)}-{_revision(deployment)}", deployment["spec"]
        for old in _owned(store, kinds.REPLICA_SET, deployment):
            if name_of(old) != name:
                store.delete(Ref.of(old))
        wanted = kinds.REPLICA_SET.new(
            name,
            namespace_of(deployment),
            metadata={"labels": dig(spec, "template", "metadata", "labels", default={})},
            spec={key: spec[key] for key in ("replicas", "selector", "template")},
        )
        ready = dig(ensure(store, wanted, deployment), "status", "readyReplicas", default=0)
        available = conditions(store, deployment, Available=(ready >= spec["replicas"], "MinimumReplicas"))
        report(store, deployment, **_counts(deployment, spec["replicas"], ready), conditions=available)


def _counts(workload, wanted, ready):
    counts = {"replicas": wanted, "updatedReplicas": wanted, "readyReplicas": ready, "availableReplicas": ready}
    return {"observedGeneration": workload["metadata"]["generation"]} | {k: n or None for k, n in counts.items()}


def _tolerates(spec, node):
    def covers(toleration, taint):
        is_any_value = toleration.get("operator") == "Exists"
        return (
            (toleration.get("key") or taint["key"]) == taint["key"]
            and (toleration.get("effect") or taint["effect"]) == taint["effect"]
            and (is_any_value or toleration.get("value", "") == taint.get("value", ""))
        )

    taints = (taint for taint in dig(node, "spec", "taints", default=[]) if taint["effect"] != "PreferNoSchedule")
    return all(any(covers(each, taint) for each in spec.get("tolerations", [])) for taint in taints)


def _nodes_for(store, spec):
    return [node for node in store.all(kinds.NODE) if has_labels(node, spec.get("nodeSelector", {}))]


def _add_pod(store, workload, name, labels, **placement):
    template = workload["spec"]["template"]
    metadata = merged(template.get("metadata", {}), {"labels": labels, "name": None, "namespace": None})
    pod = kinds.POD.new(name, namespace_of(workload), metadata=metadata, spec=template["spec"] | placement)
    ensure(store, pod, workload)


def _make_pods(store):
    for kind in (kinds.REPLICA_SET, kinds.STATEFUL_SET):
        for workload in store.all(kind):
            wanted = {f"{name_of(workload)}-{index}" for index in range(workload["spec"].get("replicas", 1))}
            pods = {name_of(pod): pod for pod in _owned(store, kinds.POD, workload)}
            for name, pod in pods.items():
                if name not in wanted or pod["spec"]["containers"] != pod_spec(workload)["containers"]:
                    store.delete(Ref.of(pod))
            for name in sorted(wanted - pods.keys()):
                _add_pod(store, workload, name, {})
            report(store, workload, **_counts(workload, len(wanted), sum(map(is_ready, pods.values()))))


def _make_daemons(store):
    """A taint keeps new pods off a node. One that is there already stays, but no longer counts."""
    for daemons in store.all(kinds.DAEMON_SET):
        revision, selected = _revision(daemons), _nodes_for(store, pod_spec(daemons))
        wanted = {name_of(node) for node in selected if _tolerates(pod_spec(daemons), node)}
        pods = {pod["spec"].get("nodeName"): pod for pod in _owned(store, kinds.POD, daemons)}
        updated = {node for node, pod in pods.items() if labels_of(pod).get(_REVISION) == revision}
        _record_revision(store, daemons, revision)
        rolls = dig(daemons, "spec", "updateStrategy", "type") != "OnDelete"
        for node, pod in pods.items():
            if node not in map(name_of, selected) or (rolls and node not in updated):
                store.delete(Ref.of(pod))
        for node in sorted(wanted - pods.keys()):
            _add_pod(store, daemons, f"{name_of(daemons)}-{revision}-{node}", {_REVISION: revision}, nodeName=node)
        ready = sum(is_ready(pods[node]) for node in wanted & pods.keys())
        counts = {
            "desiredNumberScheduled": len(wanted),
            "currentNumberScheduled": len(wanted & pods.keys()),
            "updatedNumberScheduled": len(wanted & updated),
            "numberReady": ready,
            "numberAvailable": ready,
            "numberUnavailable": len(wanted) - ready or None,
        }
        report(store, daemons, observedGeneration=daemons["metadata"]["generation"], **counts)


def _record_revision(store, daemons, revision):
    """Only the newest is kept."""
    metadata = {"labels": {**labels_of(daemons["spec"]["template"]), _REVISION: revision}}
    newest = kinds.CONTROLLER_REVISION.new(name_of(daemons), namespace_of(daemons), metadata=metadata, revision=1)
    ensure(store, newest, daemons)


def _run_jobs(store):
    """Only hooks and a stack's Jobs run, each with one pod and one try. Tests use other Jobs as inert owners."""
    for job in store.all(kinds.JOB):
        is_over = holds(job, "Complete") or holds(job, "Failed")
        if is_over or job["spec"].get("suspend") or not (hook_events(job) or INSTALL_LABEL in labels_of(job)):
            continue
        phases = {pod["status"].get("phase") for pod in _owned(store, kinds.POD, job)}
        if "Succeeded" in phases:
            done = conditions(store, job, Complete=(True, "CompletionsReached"))
            report(store, job, active=None, succeeded=1, completionTime=store.clock.stamp(), conditions=done)
        elif "Failed" in phases:
            why = "BackoffLimitExceeded", "Job has reached the specified backoff limit"
            report(store, job, active=None, failed=1, conditions=conditions(store, job, Failed=(True, *why)))
        elif not phases:
            labels = {"batch.kubernetes.io/job-name": name_of(job), "job-name": name_of(job), JOB_UID: uid_of(job)}
            _add_pod(store, job, f"{name_of(job)}-{uid_of(job)[-5:]}", labels)
            report(store, job, active=1, startTime=store.clock.stamp())


def _trouble_of(store, pod):
    if any(UNPULLABLE in container.get("image", "") for container in pod["spec"]["containers"]):
        return "ImagePullBackOff"
    return store.nearest(store.broken, pod)


def _schedule(store, spec):
    open_nodes = (node for node in _nodes_for(store, spec) if not dig(node, "spec", "unschedulable"))
    return next((name_of(node) for node in open_nodes if _tolerates(spec, node)), None)


def _boot_nodes(store):
    for node in store.all(kinds.NODE):
        if status := status_after_boot(node):
            report(store, node, **status)


def _run_pods(store):
    for pod in store.all(kinds.POD):
        spec, status, trouble = pod["spec"], pod["status"], _trouble_of(store, pod)
        if status.get("phase") in ("Succeeded", "Failed") or (is_ready(pod) and not trouble):
            continue
        node = spec.get("nodeName") or _schedule(store, spec)
        if not node or spec.get("schedulingGates"):
            report(store, pod, phase="Pending")
            continue
        host = store.get(kinds.NODE.named(node))
        trouble = trouble or ("ContainerCreating" if host and is_held(host, name_of(pod)) else "")
        if is_failure(pod, trouble):
            _end(store, pod, node, "Failed", exitCode=1, reason=FAILURE)
            continue
        if not trouble and exits_at_once(pod):
            for secret in secrets_to_make(pod, store.get, AUTHORITY):
                if has_room_for(store, Ref.of(secret)):
                    store.create(secret, "hook")
            _end(store, pod, node, "Succeeded", exitCode=0, reason="Completed")
            if runs_command(pod, REBOOT):
                report(store, host, **REBOOTING)
            continue
        state = {"ready": not trouble, "state": {"waiting": {"reason": trouble}} if trouble else {"running": {}}}
        status = {
            "phase": "Running" if trouble in ("", "CrashLoopBackOff") else "Pending",
            "conditions": conditions(store, pod, Ready=(not trouble, trouble)),
            "containerStatuses": [{"name": each["name"], "restartCount": 0, **state} for each in spec["containers"]],
        }
        store.patch(Ref.of(pod), {"spec": {"nodeName": node}, "status": status})


def _end(store, pod, node, phase, **terminated):
    state = {"ready": False, "restartCount": 0, "state": {"terminated": terminated}}
    status = {
        "phase": phase,
        "conditions": conditions(store, pod, Ready=(False, "PodCompleted" if phase == "Succeeded" else "PodFailed")),
        "containerStatuses": [{"name": each["name"], **state} for each in pod["spec"]["containers"]],
    }
    store.patch(Ref.of(pod), {"spec": {"nodeName": node}, "status": status})


def _inject_authorities(store):
    """A stack's ready pod fills in the CA of whatever calls it with none, as certificate rotators do."""
    pods = [pod for pod in store.all(kinds.POD) if is_ready(pod) and is_of_a_stack(pod, store.get)]
    services = {Ref.of(each) for each in store.all(kinds.SERVICE) if any(selects(each, pod) for pod in pods)}
    for obj in (obj for kind in CALLERS if services for obj in store.all(kind)):
        if changes := missing_authority(obj, services, AUTHORITY):
            store.patch(Ref.of(obj), changes, "cert-rotator")


def _publish_endpoints(store):
    for service in store.all(kinds.SERVICE):
        if selector := dig(service, "spec", "selector"):
            ref = slice_of(name_of(service), namespace_of(service))
            endpoints = [
                {"conditions": {"ready": is_ready(pod)}, "targetRef": {"kind": "Pod", "name": name_of(pod)}}
                for pod in store.all(kinds.POD, ref.namespace)
                if has_labels(pod, selector)
            ]
            labels = {**labels_of(service), "kubernetes.io/service-name": name_of(service)}
            ensure(
                store, ref.kind.new(ref.name, ref.namespace, metadata={"labels": labels}, endpoints=endpoints), service
            )


def _probe_api_services(store):
    for api in store.all(kinds.API_SERVICE):
        service = dig(api, "spec", "service")
        why = store.silence_of(service) if service else ""
        reason = "ServiceNotFound" if why.endswith("not found") else "MissingEndpoints" if why else "Passed"
        report(store, api, conditions=conditions(store, api, Available=(not why, reason, why)))


_CONTROLLERS = (
    (None, _collect_garbage),
    ({kinds.CRD}, _establish_crds),
    (None, _finalize_crds),
    (None, _finalize_namespaces),
    ({kinds.NAMESPACE}, _furnish_namespaces),
    ({kinds.DEPLOYMENT, kinds.REPLICA_SET}, _roll_deployments),
    ({kinds.NODE}, _boot_nodes),
    ({kinds.POD, kinds.NODE}, _run_pods),  # Before pods are made, so that operators see each one pending.
    ({kinds.REPLICA_SET, kinds.STATEFUL_SET, kinds.POD}, _make_pods),
    ({kinds.DAEMON_SET, kinds.POD, kinds.NODE}, _make_daemons),
    ({kinds.JOB, kinds.POD}, _run_jobs),
    ({kinds.ENDPOINT_SLICE, *CALLERS}, _inject_authorities),
    ({kinds.SERVICE, kinds.POD, kinds.ENDPOINT_SLICE}, _publish_endpoints),
    ({kinds.API_SERVICE, kinds.SERVICE, kinds.ENDPOINT_SLICE}, _probe_api_services),
    *PROGRAMS,
)
