"""Kills at writes that Pulumi's state never hears of. The run that goes back must undo them all the same."""

import pytest

from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import Ref, is_terminating, labels_of, uid_of
from gpu_lifecycle.model.ownership import STACK_LABEL
from gpu_lifecycle.model.values import leaves
from tests.decisions.playable import nfd_chart, nvidia_chart
from tests.fake import addons
from tests.fake.cluster import KILLED
from tests.fake.faults import Fault
from tests.support import objects
from tests.support.installed import ASSIGNED
from tests.sweep.cases import UNRECORDED
from tests.sweep.trial import NEW_SELECTOR, nfd_extras


def old(folder):
    return {
        "kueue": {"manifests": addons.kueue(), "objects": objects.queue_chain()},
        "nfd": nfd_chart(folder / "old-nfd", files=nfd_extras("old")),
        "nvidia": nvidia_chart(folder / "old-nvidia"),
    }


def new(folder):
    return {
        "kueue": {"manifests": addons.kueue("0.17.1"), "objects": objects.queue_chain()},
        "nfd": nfd_chart(folder / "nfd", NEW_SELECTOR, files=nfd_extras("new")),
        "nvidia": nvidia_chart(folder / "nvidia", "v26.3.4", {"580.126.20": "590.48.01"}),
    }


def kill_after(fake, path, run):
    def is_chosen(request):
        return request.write and request.method == "PATCH" and request.path.endswith(f"/{path}")

    fake.api.faults.append(Fault("kill-after", is_chosen))
    run().fails(code=KILLED)
    fake.heal()


def installed(fake, fake_stack):
    """The resources in state, and every field of every object of the stack."""
    found = set(fake_stack.state)
    for obj in (each for each in fake.store.everything() if STACK_LABEL in labels_of(each)):
        metadata = {key: obj["metadata"].get(key) for key in ("labels", "annotations", "deletionTimestamp")}
        body = {**obj, "metadata": metadata, "status": None}
        found |= {(Ref.of(obj), path, value) for path, value in leaves(body) if ASSIGNED.isdisjoint(path)}
    return found


@pytest.mark.parametrize("write", UNRECORDED["install"])
def test_a_destroy_undoes_a_write_of_an_install(fake, fake_stack, tmp_path, write):
    before = fake.inventory()
    kill_after(fake, write, fake_stack.configure(old(tmp_path)).up)

    fake_stack.destroy().ok()

    assert (fake.inventory(), fake_stack.state) == (before, {})


@pytest.mark.parametrize("write", UNRECORDED["upgrade"])
def test_going_back_undoes_a_write_of_an_upgrade(fake, fake_stack, tmp_path, write):
    before, first = fake.inventory(), old(tmp_path)
    fake_stack.configure(first).up().ok()
    clean = installed(fake, fake_stack)
    theirs = list(
        map(fake.create, (objects.flavor("tenant"), kinds.CONFIG_MAP.new("tenant", "node-feature-discovery")))
    )
    lasting = [*theirs, *fake.all(kinds.CRD), *fake.all(kinds.NAMESPACE)]
    kill_after(fake, write, fake_stack.configure(new(tmp_path)).up)

    fake_stack.configure(first).up().ok()

    assert installed(fake, fake_stack) ^ clean == set()
    live = [fake.get(Ref.of(obj)) for obj in lasting]
    assert list(map(uid_of, live)) == list(map(uid_of, lasting)) and not any(map(is_terminating, live))
    fake.delete(*map(Ref.of, theirs))
    fake_stack.destroy().ok()
    assert (fake.inventory(), fake_stack.state) == (before, {})
