"""Each gives one clear message under plain Pulumi, and writes nothing."""

import json

import pytest

from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import Ref
from gpu_lifecycle.sandbox.processes import free_ports
from tests.support import objects
from tests.support.sources import sample, samples, upstream


def assert_one_message(box, stack, *phrases):
    writes = box.writes()
    result = stack.up().fails(*phrases)
    assert result.text.partition("Diagnostics:")[2].count(phrases[0]) == 1, result.text
    assert box.writes() == writes


@pytest.mark.parametrize(
    ("addons", "phrases"),
    [
        ({"nvidea": {"version": "v26.3.3"}}, ["unknown add-on 'nvidea'", "Did you mean 'nvidia'?", "Pulumi.test.yaml"]),
        ({"kueue": {"version": 0.17}}, ["as a number", "line ", "in quotes"]),
        ({"kueue": {"chart": "mirror/kueue.tgz"}}, ["there is no chart at", "mirror/kueue.tgz"]),
        ({"nvidia": sample("nvidia")}, ["[missing-dependency] nvidia needs nfd"]),
    ],
)
def test_a_bad_stack_file(box, stack, addons, phrases):
    assert_one_message(box, stack.configure(addons), *phrases)


def test_a_custom_resource_that_the_incoming_crd_would_reject(box, stack):
    file = stack.objects_file([objects.flavor("gpu", nodeLabel={})])
    stack.configure({"kueue": upstream("kueue", objects=[file])})
    assert_one_message(box, stack, "spec.nodeLabel is not a known field", "Did you mean 'nodeLabels'?", "objects.yaml")


def test_an_unreachable_cluster(box, stack, tmp_path):
    kubeconfig = json.loads(box.kubeconfig.read_text())
    server = kubeconfig["clusters"][0]["cluster"]["server"] = f"https://127.0.0.1:{free_ports(1)[0]}"
    stack.kubeconfig = tmp_path / "kubeconfig"
    stack.kubeconfig.write_text(json.dumps(kubeconfig))
    assert_one_message(box, stack.configure(samples("nfd")), f"Cannot reach the cluster at {server}", "refused")


def test_a_cluster_other_than_the_pinned_one(box, stack):
    cluster = {"context": "sandbox", "kubeconfig": str(box.kubeconfig), "uid": "another"}
    assert_one_message(box, stack.configure(samples("nfd"), cluster=cluster), "[wrong-cluster]", box.cluster.uid())


def test_an_object_that_someone_else_owns(box, stack):
    release = {"meta.helm.sh/release-name": "kueue", "meta.helm.sh/release-namespace": "batch"}
    role = box.create(kinds.CLUSTER_ROLE.new("kueue-manager-role", metadata={"annotations": release}))
    stack.configure(samples("kueue", "nfd"))

    assert_one_message(box, stack, "[foreign-owner]", "ClusterRole kueue-manager-role", "Helm release batch/kueue")
    stack.up(allow="foreign-owner").fails("not a finding that can be waived")

    box.remove(Ref.of(role))


def test_a_stack_file_as_powershell_saves_it_is_no_bad_input(stack):
    clean = stack.configure(samples("csi-nfs")).file.read_text()
    for encoding in ("utf-8-sig", "utf-16"):
        stack.file.write_text(clean, encoding, newline="\r\n")
        assert "csi-nfs-controller" in stack.preview().ok().text


def test_the_interrupt_that_ends_a_failed_run_shows_no_traceback(stack):
    """Pulumi sends it to a program that is slow to exit. This one sends its own, so as not to depend on the race."""
    program = stack.configure(samples("csi-nfs")).root / "__main__.py"
    program.write_text(program.read_text() + "\nimport signal\nsignal.raise_signal(signal.SIGINT)\n")
    stack.preview().fails()
    program.write_text(program.read_text().replace("signal.raise_signal(signal.SIGINT)", "raise KeyError('a bug')"))
    assert "KeyError: 'a bug'" in stack.preview().text


def test_an_interrupt_during_the_exit_shows_no_traceback(stack):
    program = stack.configure(samples("csi-nfs")).root / "__main__.py"
    ending = [
        "import atexit, signal",
        "atexit.register(lambda: signal.raise_signal(signal.SIGINT))",
        "atexit.register(lambda: {}['a bug'])",
    ]
    program.write_text("\n".join([program.read_text(), *ending]))

    said = stack.preview().text

    assert "KeyError: 'a bug'" in said
    assert "KeyboardInterrupt" not in said
