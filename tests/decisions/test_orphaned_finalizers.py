"""A finalizer whose controller is gone is a warning for as long as its object is not being deleted."""

import pytest

from gpu_lifecycle.catalog import CATALOG, amd, kmm, kueue
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import Kind, Ref
from tests.decisions.scenes import KUEUE, no_writes
from tests.fake import addons
from tests.support import objects
from tests.support.admin import findings, our_command, steps


def warnings(fake):
    return findings(fake.cli("doctor", "-o", "json"), "orphaned-finalizer")


@pytest.mark.parametrize(("addon", "kind"), [("amd", amd.DEVICE_CONFIG), ("kmm", kmm.MODULE)])
def test_doctor_warns_and_repair_does_nothing(fake, addon, kind):
    kind, (finalizer,) = Kind(kind.group, kind.name, "v1"), CATALOG[addon].teardown.finalizers
    fake.create(addons.crd(kind, "Namespaced"), kind.new("free", "default"))
    assert warnings(fake) == []
    held = Ref.of(fake.create(kind.new("held", "default", metadata={"finalizers": [finalizer]})))

    with no_writes(fake):
        repair = fake.cli("repair", "--yes", "-o", "json").ok()

    (finding,) = findings(repair)
    assert (finding["id"], finding["severity"], finding["addon"]) == ("orphaned-finalizer", "warning", addon)
    assert finding["objects"] == [held.to_json()] and finalizer in finding["cause"] and steps(repair) == []
    assert findings(fake.cli("verify", "-o", "json"), "verify-pods", "warning")[0]["objects"] == finding["objects"]
    fake.delete(held)
    assert {each["id"] for each in findings(fake.cli("doctor", "-o", "json"))} - {"no-usable-gpu"} == {
        "stuck-finalizer"
    }


def test_a_controller_that_runs_or_can_come_back_gives_no_warning(fake):
    fake.kubectl_apply(addons.kueue())
    pod = objects.pod("train")
    pod["metadata"]["finalizers"] = [kueue.MANAGED]
    fake.create(objects.flavor("plain"), pod)
    assert warnings(fake) == []
    fake.patch(KUEUE, {"spec": {"replicas": 0}})
    assert warnings(fake) == []

    fake.delete(KUEUE, *map(Ref.of, fake.all(kinds.LEASE)))

    assert [each["name"] for each in warnings(fake)[0]["objects"]] == ["train", "plain"]


def test_the_warning_lists_no_kind_a_second_time_and_is_in_a_bundle(fake, tmp_path):
    kind = Kind(kueue.GROUP, "Workload", "v1beta2")
    fake.create(addons.crd(kind, "Namespaced"), kind.new("held", "default", metadata={"finalizers": [kueue.IN_USE]}))
    before = len(fake.api.requests)

    (finding,) = warnings(fake)

    paths = [request.path for request in fake.api.requests[before:]]
    assert paths.count("/api/v1/pods") == paths.count(f"/apis/{kind.api_version}/workloads") == 1
    fake.cli("bundle", "--to", tmp_path / "case.zip").ok()
    assert findings(our_command(tmp_path, "doctor", "--bundle", "case.zip", "-o", "json")) == [finding]
