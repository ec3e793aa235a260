"""This module simulates the kubelet. No container runs: each pod is played by a `Program` in this process."""

import ipaddress
import itertools
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime

from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.errors import ClusterError
from gpu_lifecycle.model.objects import Obj, Ref, annotations_of, dig, is_terminating, name_of, namespace_of, uid_of
from gpu_lifecycle.model.progress import say
from gpu_lifecycle.model.workloads import containers, has_ended, selects
from gpu_lifecycle.sandbox.nodes import REBOOT, REBOOTING, is_held, status_after_boot
from gpu_lifecycle.sandbox.programs.base import Program
from gpu_lifecycle.sandbox.programs.habits import secrets_to_make
from gpu_lifecycle.sandbox.programs.serving import authority_bundle
from gpu_lifecycle.sandbox.world import NotYetKnown, World

# On a pod or its namespace: the reason for which its containers wait, such as CrashLoopBackOff.
FAULT_ANNOTATION = "sandbox.gpu-lifecycle/fault"
# The fault that makes a Job's pod fail, where any other makes it wait.
FAILURE = "Error"
# Reserved for benchmarks. Kubernetes refuses loopback addresses for pods; these are recorded and never dialled.
_POD_ADDRESSES = ipaddress.ip_network("198.18.0.0/15")


@dataclass
class _Running:
    program: Program
    is_ready: bool = False


class Kubelet:
    """This one kubelet serves all nodes: it runs each pod's program, reports its status, and ends it."""

    def __init__(self, world: World, program_for: Callable[[Obj], type[Program]]) -> None:
        self._world, self._program_for = world, program_for
        self._running: dict[str, _Running] = {}
        self._addresses = itertools.cycle(map(str, _POD_ADDRESSES.hosts()))

    def sync(self) -> None:
        with _surviving("listing pods"):
            for node in self._world.all(kinds.NODE):
                if status := status_after_boot(node):
                    self._report_node(node, status)
            pods = {uid_of(pod): pod for pod in self._world.all(kinds.POD) if pod["spec"].get("nodeName")}
            for uid in self._running.keys() - pods.keys():
                self._stop(uid)
            for pod in pods.values():
                with _surviving(str(Ref.of(pod))):
                    self._sync_pod(pod)

    def stop_all(self) -> None:
        for uid in list(self._running):
            self._stop(uid)

    def route(self, address: str, port: int) -> int | None:
        try:
            services = [s for s in self._world.all(kinds.SERVICE) if s["spec"].get("clusterIP") == address]
        except NotYetKnown:
            return None
        for service, running in itertools.product(services, list(self._running.values())):
            if running.is_ready and selects(service, running.program.pod):
                target = next((p["targetPort"] for p in service["spec"]["ports"] if p["port"] == port), None)
                return running.program.loopback_port(target) if target else None
        return None

    def _sync_pod(self, pod: Obj) -> None:
        uid = uid_of(pod)
        if is_terminating(pod) or has_ended(pod):
            self._stop(uid)
            self._finish(pod)
        elif waiting := self._obstacle(pod):
            self._stop(uid)
            if is_failure(pod, waiting):
                self._report(pod, "Failed", exit_code=1)
            else:
                self._report(pod, "Running" if waiting == "CrashLoopBackOff" else "Pending", waiting=waiting)
        elif exits_at_once(pod):
            self._act_as_hook(pod)
            has_run = self._report(pod, "Succeeded")
            if has_run and runs_command(pod, REBOOT) and (node := self._node_of(pod)):
                self._report_node(node, REBOOTING)
        else:
            if uid not in self._running:
                self._running[uid] = _Running(self._program_for(pod)(self._world, pod))
            running = self._running[uid]
            running.is_ready = running.program.is_ready()
            waiting = "CrashLoopBackOff" if running.program.is_crashing() else ""
            self._report(pod, "Running", ready=running.is_ready, waiting=waiting)
            running.program.step()

    def _act_as_hook(self, pod: Obj) -> None:
        # Read afresh: the cache may show the pod before its Job, and the pod runs only once.
        for secret in secrets_to_make(pod, self._world.cluster.get, authority_bundle(self._world)):
            self._world.cluster.create(secret, manager="hook")

    def _stop(self, uid: str) -> None:
        if running := self._running.pop(uid, None):
            with _surviving(f"stopping {Ref.of(running.program.pod)}"):
                running.program.stop()

    def _finish(self, pod: Obj) -> None:
        if not has_ended(pod):
            self._report(pod, "Failed", exit_code=143)
        if pod["metadata"].get("deletionGracePeriodSeconds"):
            self._world.cluster.delete(pod, grace_seconds=0)

    def _obstacle(self, pod: Obj) -> str:
        namespace = self._world.get(kinds.NAMESPACE.named(namespace_of(pod))) or pod
        if fault := {**annotations_of(namespace), **annotations_of(pod)}.get(FAULT_ANNOTATION):
            return fault
        if any("unpullable" in container["image"] for container in containers(pod)):
            return "ImagePullBackOff"
        if uid_of(pod) in self._running:
            return ""
        node = self._node_of(pod)
        may_start = not (node and is_held(node, name_of(pod))) and all(map(self._world.get, _mounted(pod)))
        return "" if may_start else "ContainerCreating"

    def _node_of(self, pod: Obj) -> Obj | None:
        return self._world.get(kinds.NODE.named(pod["spec"]["nodeName"]))

    def _report_node(self, node: Obj, status: Obj) -> None:
        if written := self._world.cluster.patch(node, {"status": status}, subresource="status", manager="kubelet"):
            self._world.expect(written)

    def _report(self, pod: Obj, phase: str, *, ready: bool = False, waiting: str = "", exit_code: int = 0) -> bool:
        """Write a pod's status, and tell whether that changed it."""
        state: Obj = {"waiting": {"reason": waiting}} if waiting else {"running": {}}
        if phase in ("Succeeded", "Failed"):
            state = {"terminated": {"exitCode": exit_code, "reason": FAILURE if exit_code else "Completed"}}
        first = dig(pod, "status", "containerStatuses", default=[{}])[0]
        reported = (
            pod["status"].get("phase"),
            first.get("ready"),
            dig(first, "state", "waiting", "reason", default=""),
        )
        if reported == (phase, ready, waiting):
            return False
        address = pod["status"].get("podIP") or next(self._addresses)
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        conditions = {"PodScheduled": True, "Initialized": True, "ContainersReady": ready, "Ready": ready}
        status = {
            "phase": phase,
            "podIP": address,
            "podIPs": [{"ip": address}],
            "conditions": [
                {"type": name, "status": str(value), "lastTransitionTime": now} for name, value in conditions.items()
            ],
            "containerStatuses": [
                {
                    "name": c["name"],
                    "image": c["image"],
                    "imageID": "",
                    "restartCount": 0,
                    "ready": ready,
                    "state": state,
                }
                for c in pod["spec"]["containers"]
            ],
        }
        changes = {"status": status}
        return bool(self._world.cluster.patch(pod, changes, subresource="status", unchanged=True, manager="kubelet"))


def runs_command(pod: Obj, name: str) -> bool:
    return any(container.get("command", [""])[0] == name for container in containers(pod))


def exits_at_once(pod: Obj) -> bool:
    """Tell whether a pod succeeds at once, as a Job's pod does unless its command is `sleep`."""
    return pod["spec"].get("restartPolicy", "Always") != "Always" and not runs_command(pod, "sleep")


def is_failure(pod: Obj, fault: str) -> bool:
    return fault == FAILURE and pod["spec"].get("restartPolicy", "Always") != "Always"


def _mounted(pod: Obj) -> Iterator[Ref]:
    for volume in pod["spec"].get("volumes", []):
        for kind, source, key in ((kinds.SECRET, "secret", "secretName"), (kinds.CONFIG_MAP, "configMap", "name")):
            if source in volume and not volume[source].get("optional"):
                yield kind.named(volume[source][key], namespace_of(pod))


@contextmanager
def _surviving(what: str) -> Iterator[None]:
    """Log an error and go on, so that one pod's trouble does not stop the others. The next round tries again."""
    try:
        yield
    except NotYetKnown:
        pass
    except ClusterError as error:
        say(f"{what}: {error}")
    except Exception:
        say(f"{what}: {traceback.format_exc()}")
