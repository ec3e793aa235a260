"""NVIDIA's driver upgrades end, or say why they do not."""

import re

from gpu_lifecycle.catalog import nvidia
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import Ref, dig, holds, labels_of, name_of, uid_of
from gpu_lifecycle.sandbox.nodes import HOLD_ANNOTATION
from tests.decisions.nvidia_scenes import HOME, NODE, POLICY, label
from tests.decisions.playable import nvidia_chart, rendered
from tests.decisions.scenes import gpu_pod, no_writes
from tests.decisions.test_unrecorded_writes import installed
from tests.fake import addons

SKIP, SECURITY = "nvidia.com/gpu-driver-upgrade.skip", "pod-security.kubernetes.io/"
OLD_DRIVER, NEW_DRIVER = "580.126.20", "590.48.01"


def drivers(fake):
    return [nvidia.driver_version(node) for node in fake.all(kinds.NODE) if nvidia.has_gpu(node)]


def cordoned(fake):
    return [name_of(node) for node in fake.all(kinds.NODE) if dig(node, "spec", "unschedulable")]


def test_nvidias_upgrades_end_or_say_why_not_and_a_destroy_midway_leaves_nothing(
    fake, fake_stack, tmp_path, monkeypatch
):
    second, chart = fake.add_node("gpu-1", "nvidia"), nvidia_chart(tmp_path / "chart")
    labels = {f"{SECURITY}enforce": "baseline", f"{SECURITY}warn": "restricted"}
    home = Ref.of(fake.create(kinds.NAMESPACE.new(HOME, metadata={"labels": labels})))
    scheduling = {"nodeSelector": {"kubernetes.io/os": "linux"}}
    theirs = kinds.RUNTIME_CLASS.new("nvidia", metadata={"labels": {"a": "b"}}, handler="nvidia", scheduling=scheduling)
    theirs = Ref.of(fake.create(theirs))
    fake.clock.sleep(60)
    before = fake.inventory()

    def with_driver(version):
        values = {"driver": {"version": version}, "psa": {"enabled": True}}
        return fake_stack.configure({"nfd": addons.nfd(), "nvidia": {**chart, "values": values}})

    def mark(section, key, value):
        fake.patch(second, {"metadata": {section: {key: value}}})

    with_driver("1.0").up().ok()
    assert "scheduling" not in fake.get(theirs)
    assert labels_of(fake.get(home))[f"{SECURITY}warn"] == "privileged"

    mark("annotations", HOLD_ANNOTATION, "nvidia-driver")
    sleep, released_at = fake.clock.sleep, fake.clock.elapsed + 60

    def sleep_and_release(seconds):
        sleep(seconds)
        if fake.clock.elapsed > released_at:
            mark("annotations", HOLD_ANNOTATION, None)

    with monkeypatch.context() as patches:
        patches.setattr(fake.clock, "sleep", sleep_and_release)
        assert "gpu-1 (pod-restart-required)" in with_driver("2.0").up().ok().text
    assert (drivers(fake), cordoned(fake)) == (["2.0", "2.0"], [])

    mark("labels", SKIP, "true")
    assert "[driver-upgrade-skipped]" in with_driver("3.0").up().ok().text
    assert drivers(fake) == ["3.0", "2.0"]

    bare = gpu_pod(fake)
    assert holds(fake.get(bare), "Ready")
    with_driver("4.0").up(allow="driver-rollout").fails("[pods-not-evictable]", "default/trainer has no owner")
    assert cordoned(fake) == [NODE.name]

    fake.delete(bare)
    mark("labels", SKIP, None)
    fake_stack.destroy().ok()
    assert fake.inventory() == before
    assert fake.get(theirs)["scheduling"] == scheduling


def printed_findings(result):
    """The severity, the objects' names and the whole text of each finding, by id and in the order printed."""
    blocks = re.findall(r"(?m)^(?:error: )?(\w+) \[([\w-]+)\](.*(?:\n  .*)*)", result.text)
    return {
        id_: (severity, set(re.findall(r"(?m)^  - \w+ (?:\S+/)?(\S+)", text)), text) for severity, id_, text in blocks
    }


def test_every_gate_of_a_driver_upgrade_is_passed_before_the_first_write(fake, fake_stack, tmp_path):
    second = fake.add_node("gpu-1", "nvidia")
    before = fake.inventory()

    def with_chart(chart, **settings):
        return fake_stack.configure({"nfd": addons.nfd(), "nvidia": chart}, **settings)

    with_chart(nvidia_chart(tmp_path / "old", "v23.9.0")).up().ok()
    with_chart(nvidia_chart(tmp_path / "current"))
    fake_stack.up().refused("unsupported-upgrade", "v23.9.0 -> v24.3.x -> v24.6.x -> v24.9.x -> v25.3.x -> v25.10.x ->")
    fake_stack.up(allow="unsupported-upgrade:nvidia").ok()
    with_chart(nvidia_chart(tmp_path / "back", "v26.3.2"))
    fake_stack.up().refused("unsupported-upgrade", "would go back from v26.3.3")

    trainer, operator = gpu_pod(fake), kinds.DEPLOYMENT.named("gpu-operator", HOME)
    fake.patch(NODE, {"spec": {"unschedulable": True}})
    fake.patch(POLICY, {"spec": {"devicePlugin": {"enabled": False}, "mig": {"strategy": "mixed"}}}, "kubectl-edit")
    fake.break_pods(operator)
    (crashing,) = fake.cluster.each(kinds.POD, labels="app=gpu-operator")
    label(fake, second, {nvidia.UPGRADE_STATE: "drain-required"}, "someone")
    newer = nvidia_chart(tmp_path / "new", "v26.3.4", {OLD_DRIVER: NEW_DRIVER})

    with no_writes(fake):
        result = with_chart(newer).up().fails()

    found = printed_findings(result)
    assert next(iter(found)) == "unhealthy-before-upgrade", result.text
    assert found["unhealthy-before-upgrade"][1] >= {NODE.name, name_of(crashing)}
    assert found["driver-upgrade-active"][:2] == ("warning", {second.name})  # Its operator is down.
    assert found["pods-not-evictable"][:2] == ("warning", {"trainer"})
    assert found["driver-rollout"][:2] == ("blocker", {NODE.name, second.name, "trainer"})
    assert "values.devicePlugin.enabled: false" in found["live-edits"][2]
    assert "mig" not in found["live-edits"][2]
    assert f'driver.version: "{OLD_DRIVER}" -> "{NEW_DRIVER}"' in found["defaults-changed"][2]

    label(fake, second, {nvidia.UPGRADE_STATE: "upgrade-done"}, "someone")
    fake.mend_pods(operator)
    waiver = {"id": "driver-rollout", "addon": "nvidia", "version": "v26.3.4", "reason": "window"}
    # The cordon uses up the policy's allowance, so the upgrade needs a larger one.
    newer["values"] = {"driver": {"upgradePolicy": {"maxUnavailable": 2, "podDeletion": {"force": True}}}}
    with_chart(newer, allow=[waiver]).up(allow="live-edits").ok()

    assert drivers(fake) == [NEW_DRIVER] * 2
    assert fake.get(POLICY)["spec"]["mig"] == {"strategy": "mixed"}
    assert fake.get(POLICY)["spec"]["devicePlugin"] == {"enabled": True}
    assert cordoned(fake) == [NODE.name]
    fake.patch(NODE, {"spec": {"unschedulable": None}})
    assert fake.get(trainer) is None
    fake_stack.destroy().ok()
    assert fake.inventory() == before


def test_upstreams_renders_are_upgraded_one_series_at_a_time_to_equal_a_fresh_install(fake, fake_stack):
    def at(version):
        return fake_stack.configure({"nvidia": rendered("nvidia", f"nvidia-gpu-operator/{version}")})

    before = fake.inventory()
    at("v25.3.4").up().ok()
    uid = uid_of(fake.get(POLICY))
    with no_writes(fake):
        at("v26.3.3").up().refused("unsupported-upgrade", "v25.3.4 -> v25.10.x -> v26.3.3")

    assert "info [driver-rollout]" in at("v25.10.1").up().ok().text
    at("v26.3.3").up().ok()

    assert uid_of(fake.get(POLICY)) == uid and not fake.all(kinds.JOB)
    upgraded = installed(fake, fake_stack)
    fake_stack.destroy().ok()
    assert fake.inventory() == before
    fake_stack.up().ok()
    assert installed(fake, fake_stack) ^ upgraded == set()
