"""Other projects' renders install, change nothing on a second run, and go with no residue, dead or alive."""

import pytest

from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import Kind, Ref, holds, labels_of
from gpu_lifecycle.model.ownership import INSTALL_LABEL
from tests.lifecycle.test_every_render import STACKS as ON_THE_REAL_ENGINE
from tests.support.sources import CURRENT, render_path, upstream

# Each add-on's render, and the namespace for which that was made.
RENDERS = {
    "jobset": ("jobset/v0.12.0", "jobset-system"),
    "lws": ("lws/v0.10.0", "lws-system"),
    "kai-scheduler": ("kai-scheduler/v0.13.0", "kai-scheduler"),
    "kuberay": ("kuberay-operator/v1.7.0", "kuberay-operator"),
    "volcano": ("volcano/v1.15.1", "volcano-system"),
    "prometheus": ("kube-prometheus-stack/v88.5.3", "monitoring"),
    "prometheus-adapter": ("prometheus-adapter/v5.3.0", "monitoring"),
    "network-operator": ("network-operator/v26.4.1-no-nfd", "nvidia-network-operator"),
    "dra-driver": ("dra-driver-nvidia-gpu/v0.4.0", "dra-driver-nvidia-gpu"),
    "nfd": (CURRENT["nfd"], "node-feature-discovery"),
}
# Each stack, and what only its hooks make.
STACKS = {
    ("jobset", "lws", "kuberay"): [],
    ("volcano", "kai-scheduler"): [
        kinds.SECRET.named("volcano-admission-secret", "volcano-system"),
        Kind("kai.scheduler", "Config").named("kai-config"),
    ],
    ("prometheus", "prometheus-adapter"): [kinds.SECRET.named("kube-prometheus-stack-admission", "monitoring")],
    ("nfd", "network-operator", "dra-driver"): [],
}


def rendered(*names):
    return {name: upstream(name, RENDERS[name][0], namespace=RENDERS[name][1]) for name in names}


def test_no_render_is_left_out():
    """The real engine's test checks that it has every version in its own folders."""
    here = {render_path(RENDERS[name][0]) for stack in STACKS for name in stack}
    elsewhere = {render_path(render).parent for stack in (CURRENT, *ON_THE_REAL_ENGINE) for render in stack.values()}
    every = render_path(CURRENT["kueue"]).parents[1].glob("*/*.yaml")
    assert [path for path in every if path not in here and path.parent not in elsewhere] == []


@pytest.mark.parametrize("names", STACKS, ids="+".join)
def test_a_round_trip_leaves_nothing_whether_the_controllers_live_or_not(fake, fake_stack, names):
    before = fake.inventory()
    fake_stack.configure(rendered(*names)).up().ok()
    deployments = fake.all(kinds.DEPLOYMENT)
    assert {labels_of(each)[INSTALL_LABEL] for each in deployments} == set(names)
    assert all(holds(each, "Available") for each in deployments)
    assert [ref for ref in STACKS[names] if not fake.get(ref)] == []

    installed, writes = fake.inventory(), len(fake.writes())
    assert fake_stack.refresh().ok().stdout == ""
    again = fake_stack.up().ok()
    assert again.stdout == "" and "[drift" not in again.text
    assert (fake.inventory(), fake.writes()[writes:]) == (installed, [])

    saved = fake.snapshot(), fake_stack.snapshot()
    fake_stack.destroy().ok()
    assert fake.inventory() == before

    fake.restore(saved[0])
    fake_stack.restore(saved[1])
    for ref, (_, _, labels, *_) in installed.items():
        crd = fake.store.routes.crds.get(ref.kind)
        if crd and labels.get(INSTALL_LABEL) == labels_of(crd)[INSTALL_LABEL]:
            fake.patch(ref, {"metadata": {"finalizers": [f"{ref.kind.group}/cleanup"]}}, "controller")
    for deployment in deployments:
        fake.break_pods(Ref.of(deployment))
    fake_stack.destroy().ok()
    assert fake.inventory() == before
