"""The components in users' own programs, on the real engine."""

import shutil

import pytest
import yaml

from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import Ref, labels_of
from gpu_lifecycle.model.ownership import STACK_LABEL
from tests.support.clusters import position
from tests.support.sources import SAMPLES
from tests.support.stacks import Stack

pytestmark = pytest.mark.long
NFS = kinds.CSI_DRIVER.named("nfs.csi.k8s.io")
NFS_CHART = SAMPLES["csi-nfs"]


def deletions(box, since):
    return [write for write in box.writes()[since:] if write.verb == "delete"]


def test_standalone_components_share_a_cluster_in_the_order_of_their_edges(box, stack):
    before = box.inventory()
    program = """
        provider = k8s.Provider("p", kubeconfig=KUBECONFIG)
        nfd = NodeFeatureDiscovery("main", chart=CHARTS["nfd"], opts=Opts(provider=provider))
        edges = [nfd] if ORDERED else []
        Operator("main", vendor="nvidia", chart=CHARTS["nvidia"], opts=Opts(provider=provider, depends_on=edges))
        if not ORDERED:
            NodeFeatureDiscovery("again", chart=CHARTS["nfd"], kubeconfig=KUBECONFIG)
    """
    constants, start = {"KUBECONFIG": box.kubeconfig, "CHARTS": SAMPLES}, len(box.writes())
    stack.program(program, ORDERED=False, **constants).up().refused("duplicate-controller", "would both install nfd")
    assert box.writes()[start:] == []

    stack.program(program, ORDERED=True, **constants).cli("up", "--stack", stack.name, "--yes").ok()
    controllers = [obj for obj in box.cluster.each(kinds.DEPLOYMENT) if STACK_LABEL in labels_of(obj)]
    assert {labels_of(obj)[STACK_LABEL] for obj in controllers} == {
        "gpu-lifecycle.test.Nfd.main",
        "gpu-lifecycle.test.Operator.main",
    }
    made = [write for write in box.writes()[start:] if write.resource in ("deployments", "customresourcedefinitions")]
    is_nfds = ["feature" in write.name for write in made]
    assert is_nfds == sorted(is_nfds, reverse=True)

    start = len(box.writes())
    stack.cli("destroy", "--stack", stack.name, "--yes").ok()
    gone = deletions(box, start)
    assert position(gone, "delete", "namespaces", "gpu-operator") < position(gone, "delete", "deployments", "feature")
    box.assert_as_before(before)


def test_outputs_and_secrets_reach_values_and_objects_and_stay_out_of_state(box, stack):
    before = box.inventory()
    program = """
        provider = k8s.Provider("p", kubeconfig=pulumi.Output.secret(open(KUBECONFIG).read()))
        source = k8s.core.v1.ConfigMap("source", metadata={"namespace": "default"}, opts=Opts(provider=provider))
        password = pulumi.Output.secret("correct-horse-battery")
        data = {"from": source.id, "password": password}
        note = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "note"}, "data": data}
        addon = AddonSettings(
            chart=CHART,
            version=pulumi.Output.from_input(VERSION),
            values={"registry": password.apply(lambda text: text + ".example")},
            objects=[note],
        )
        gpu = GpuPlatform("gpu", addons={"csi-nfs": addon}, opts=Opts(providers=[provider]))
        pulumi.export("addons", gpu.addons)
    """
    version = yaml.safe_load((NFS_CHART / "Chart.yaml").read_text())["version"]
    stack.program(program, KUBECONFIG=box.kubeconfig, CHART=NFS_CHART, VERSION=version)

    stack.cli("plan", "--stack", stack.name, "--save", "plan.json").ok()
    asked = stack.cli("up", "--stack", stack.name, "--plan", "plan.json").fails("--yes")
    assert "stale-plan" not in asked.text, "A name that Pulumi draws must not outdate a plan."

    shown = stack.pulumi("up", "--yes", "--diff").ok().text
    assert "checks-deferred" in shown
    (source,) = (obj for obj in box.cluster.each(kinds.CONFIG_MAP, "default") if "source" in obj["metadata"]["name"])
    note = box.cluster.get(kinds.CONFIG_MAP.named("note", "kube-system"))
    assert note["data"] == {"from": Ref.of(source).key.partition("/")[2], "password": "correct-horse-battery"}
    assert stack.outputs() == {"addons": {"csi-nfs": version}}
    for secret in ("correct-horse-battery", box.cluster.transport.credentials.token):
        assert secret not in shown + stack.state()

    stack.destroy().ok()
    box.assert_as_before(before)


RENAMED = """
    def label(args):
        if args.type_.startswith("kubernetes:"):
            args.props["metadata"]["labels"]["old-style"] = "yes"
            return pulumi.ResourceTransformationResult(args.props, args.opts)

    def annotate(args):
        if args.type_.startswith("kubernetes:"):
            args.props["metadata"]["annotations"]["new-style"] = "yes"
            return pulumi.ResourceTransformResult(args.props, args.opts)

    provider = k8s.Provider("p", kubeconfig=KUBECONFIG)
    team = pulumi.ComponentResource("acme:index:Team", "team", None, Opts(providers=[provider]))
    aliases = [pulumi.Alias(name=WAS, parent=pulumi.ROOT_STACK_RESOURCE)] if WAS else []
    place = {"parent": team} if NAME == "storage" else {"provider": provider}
    options = Opts(**place, aliases=aliases, transformations=[label], transforms=[annotate], **MORE)
    addons = {"csi-nfs": {"chart": CHART}}
    if NAME == "plain":
        GpuPlatform("gpu", StackSettings(addons=addons), opts=options)
    else:
        GpuPlatform(NAME, addons=addons, opts=options)
"""


def test_options_hold_and_no_rename_deletes_an_object(box, stack):
    before = box.inventory()

    def named(name, was="", **more):
        return stack.program(RENAMED, KUBECONFIG=box.kubeconfig, CHART=NFS_CHART, NAME=name, WAS=was, MORE=more)

    named("plain").up().ok()
    driver, start = box.cluster.get(NFS), len(box.writes())
    assert labels_of(driver)["old-style"] == driver["metadata"]["annotations"]["new-style"] == "yes"

    named("gpu").up().ok()
    named("storage").up().refused("foreign-owner", "alias")
    named("storage", was="gpu", protect=True).up().ok()
    stack.destroy().fails("protected")
    stack.pulumi("stack", "rename", "renamed").ok()
    stack.name = "renamed"
    named("storage", retain_on_delete=True).up().ok()
    stack.destroy().ok()
    assert deletions(box, start) == []
    assert box.cluster.get(NFS) == driver

    marker = labels_of(driver)[STACK_LABEL]
    named("storage").up().refused("foreign-owner", f"--lost-stack {marker}")
    stack.cli("up", "--stack", stack.name, "--yes", "--lost-stack", marker).ok()
    assert box.cluster.get(NFS) == driver
    stack.destroy().ok()
    box.assert_as_before(before)


def test_an_interrupt_amid_the_registrations_prints_nothing_from_python(box, stack):
    program = """
        import asyncio, signal
        GpuPlatform("gpu", addons={"csi-nfs": {"chart": CHART}}, kubeconfig=KUBECONFIG)
        asyncio.get_running_loop().call_soon(signal.raise_signal, signal.SIGINT)
    """
    ended = stack.program(program, KUBECONFIG=box.kubeconfig, CHART=NFS_CHART).preview().fails("program exited")
    assert "RuntimeWarning" not in ended.text


def test_a_rebuilt_cluster_is_rebound_and_a_vanished_one_is_dropped_on_request(new_box, tmp_path):
    old, new, kubeconfig = new_box(), new_box(), tmp_path / "kubeconfig"
    shutil.copy(old.kubeconfig, kubeconfig)
    stack = Stack(tmp_path, kubeconfig).configure({"csi-nfs": {"chart": str(NFS_CHART)}})
    stack.up().ok()
    shutil.copy(new.kubeconfig, kubeconfig)
    writes = old.writes(), new.writes()

    stack.up().refused("wrong-cluster", "gpu-lifecycle rebind", "gpu-lifecycle forget")
    stack.destroy(PULUMI_K8S_DELETE_UNREACHABLE="true").refused("wrong-cluster")
    stack.cli("rebind", "--stack", stack.name, "--yes").ok()
    stack.cli("destroy", "--stack", stack.name, "--yes").fails("Finish the move", code=2)
    assert (old.writes(), new.writes()) == writes
    stack.up().ok()
    assert new.cluster.get(NFS)
    assert list(new.cluster.each(kinds.DAEMON_SET, "kube-system"))
    assert old.writes() == writes[0]
    stack.assert_no_changes()

    new.stop()
    stack.destroy().fails("Cannot reach the cluster", "gpu-lifecycle forget")
    stack.destroy(PULUMI_K8S_DELETE_UNREACHABLE="true").ok()
    assert stack.urns() == []


def test_a_platform_that_stays_in_the_program_loses_nothing_to_a_change_around_it(new_box, tmp_path):
    east, west = new_box(), new_box()
    program = """
        cluster, addons = {"context": "sandbox", "kubeconfig": KUBECONFIG}, {"csi-nfs": {"chart": CHART}}
        if FORM == "second":
            GpuPlatform("first", StackSettings(cluster=cluster, addons={}))
        if FORM in ("second", "alone"):
            GpuPlatform("storage", StackSettings(cluster=cluster, addons=addons))
        else:
            GpuPlatform("storage", cluster=cluster, addons={} if FORM == "split" else addons)
        if FORM == "split":
            CsiDriver("nfs", driver="nfs", cluster=cluster, chart=CHART)
    """
    stack = Stack(tmp_path, east.kubeconfig)
    stack.variables.pop("GPU_LIFECYCLE_KUBECONFIG", None)

    def declared(form, box):
        return stack.program(program, FORM=form, KUBECONFIG=box.kubeconfig, CHART=NFS_CHART)

    declared("second", east).up().ok()
    writes = east.writes(), west.writes()
    declared("alone", east).up().ok()
    declared("alone", west).up().fails("pass its settings as `addons=`")
    declared("keywords", west).up().refused("wrong-cluster")
    declared("split", east).up(GPU_LIFECYCLE_LOST_STACK="gpu-lifecycle.test.storage").fails(
        "both have the ownership label"
    )
    assert (east.writes(), west.writes()) == writes
