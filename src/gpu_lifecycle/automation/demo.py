"""`demo` runs the whole lifecycle on a throwaway sandbox, with the real Pulumi engine and the sample charts."""

import io
import logging
import os
import secrets
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr
from pathlib import Path

from gpu_lifecycle.automation import lifecycle
from gpu_lifecycle.automation.engine import Request
from gpu_lifecycle.automation.report import Report
from gpu_lifecycle.automation.scaffold import init_project
from gpu_lifecycle.catalog import kueue, nvidia
from gpu_lifecycle.cluster.client import Cluster
from gpu_lifecycle.cluster.credentials import KUBECONFIG_VARIABLE
from gpu_lifecycle.cluster.transport import ApiError
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.errors import LifecycleError, Refused
from gpu_lifecycle.model.objects import dig, name_of
from gpu_lifecycle.model.progress import wait_until
from gpu_lifecycle.model.text import count
from gpu_lifecycle.program.project import Project
from gpu_lifecycle.sandbox.handle import running_sandbox
from gpu_lifecycle.sandbox.inventory import take_inventory
from gpu_lifecycle.sandbox.kubelet import FAULT_ANNOTATION
from gpu_lifecycle.sandbox.supervisor import Options

_STACK = "sandbox"
_SECONDS = 60
Tell = Callable[[str], None]


def run_demo(tell: Tell) -> None:
    os.environ.pop(KUBECONFIG_VARIABLE, None)  # It would lead the demo to a real cluster.
    tell("1. Start a sandbox: a real Kubernetes control plane with simulated GPU nodes.")
    with _details_held_back(), tempfile.TemporaryDirectory(prefix="gpu-lifecycle-demo-") as scratch:
        folder = Path(scratch)
        with running_sandbox(folder / "sandbox", Options()) as sandbox:
            init_project(folder / "project", "gpu-lifecycle", sandbox)
            project, variables = Project.around(folder / "project"), _private_backend(folder)
            request = Request(project, _STACK, lambda question: True, variables=variables)
            _show_lifecycle(sandbox.cluster, request, tell)
    tell("Done. The controllers were simulated, and no GPU was involved. The option -v shows every step.")


@contextmanager
def _details_held_back() -> Iterator[None]:
    """Show what `up` and `destroy` print only with -v, or if the demo fails."""
    if logging.getLogger(__name__).isEnabledFor(logging.INFO):
        yield
        return
    details = io.StringIO()
    try:
        with redirect_stderr(details):
            yield
    except Exception:
        sys.stderr.write(details.getvalue())
        raise


def _private_backend(folder: Path) -> dict[str, str]:
    return {
        "PULUMI_HOME": str(folder / "pulumi"),
        "PULUMI_BACKEND_URL": f"file://{folder}",
        "PULUMI_CONFIG_PASSPHRASE": secrets.token_hex(),
        "PULUMI_DISABLE_AUTOMATIC_PLUGIN_ACQUISITION": "true",
    }


def _show_lifecycle(cluster: Cluster, request: Request, tell: Tell) -> None:
    before = take_inventory(cluster)
    tell("2. Run `up` to install Kueue, NFD, a CSI driver and a GPU operator.")
    report = Report(_STACK)
    lifecycle.up(request, report)
    nodes = [node for node in cluster.each(kinds.NODE) if nvidia.has_gpu(node)]
    gpus = sum(int(dig(node, "status", "allocatable", "nvidia.com/gpu", default=0)) for node in nodes)
    tell(f"   It created {report.object_count} objects. The cluster has {gpus} GPUs on {count(len(nodes), 'node')}.")

    tell("3. A tenant creates a ClusterQueue. Run `destroy`.")
    _show_refusal(cluster, request, tell)

    tell("4. The tenant deletes the queue. Kueue crashes with its webhooks still registered. Run `destroy` again.")
    _crash_kueue(cluster, tell)
    report = Report(_STACK)
    lifecycle.destroy(request, report)
    finalizers = count(sum(action["action"] == "strip" for action in report.actions), "stuck finalizer")
    tell(f"   The destroy succeeded. It deleted {report.object_count} objects, and removed {finalizers}.")

    tell("5. Compare every object, and every node's labels, annotations and taints, with step 1.")
    # Kubernetes itself needs a moment to collect what had owners.
    wait_until("the cluster to be as before", lambda: "; ".join(before.differences(take_inventory(cluster))), _SECONDS)
    after = take_inventory(cluster)
    differences = before.differences(after)
    tell(f"   Before: {len(before.facts)} objects. After: {len(after.facts)}. Differences: {len(differences)}.")


def _show_refusal(cluster: Cluster, request: Request, tell: Tell) -> None:
    queue = cluster.create(kueue.CLUSTER_QUEUE.new("tenant-a", spec={}), manager="tenant")
    standing = take_inventory(cluster)
    try:
        lifecycle.destroy(request, Report(_STACK))
    except Refused as refusal:
        tell("\n".join(f"   {line}" for line in str(refusal).splitlines()))
    else:
        raise LifecycleError("The destroy should have been refused.")
    deleted = standing.facts.keys() - take_inventory(cluster).facts.keys()
    tell(f"   The destroy was refused. Objects deleted: {len(deleted)}.")
    cluster.delete(queue)
    gone = kueue.CLUSTER_QUEUE.named(name_of(queue))
    wait_until("the tenant's queue to go", lambda: "it is still there" if cluster.get(gone) else None, _SECONDS)


def _crash_kueue(cluster: Cluster, tell: Tell) -> None:
    for pod in cluster.each(kinds.POD, kueue.ENTRY.chart.namespace):
        cluster.patch(pod, {"metadata": {"annotations": {FAULT_ANNOTATION: "CrashLoopBackOff"}}})

    def rejection() -> str:
        try:
            cluster.create(kueue.FLAVOR.new("probe"), dry_run=True)
        except ApiError as error:
            return str(error).partition(": failed to call")[0]
        return ""

    wait_until("Kueue to crash", lambda: None if rejection() else "its webhooks still answer", _SECONDS)
    # Ask again: a request that is under way during the crash can fail at either of its two webhooks.
    tell(f"   The API server now says: {rejection()}")
