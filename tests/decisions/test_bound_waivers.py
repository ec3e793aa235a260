"""A waiver that a finding prints covers that change and no other."""

import re

import pytest
import yaml

from gpu_lifecycle.catalog import nfd
from gpu_lifecycle.install.field_changes import described
from gpu_lifecycle.install.transitions import Pair
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.errors import ConfigError
from gpu_lifecycle.model.findings import Finding, Waiver
from gpu_lifecycle.model.objects import Ref
from gpu_lifecycle.model.settings import Allowance
from gpu_lifecycle.model.waivers import parse_waivers
from gpu_lifecycle.plan.secrets import Secrets
from tests.decisions.nvidia_scenes import POLICY
from tests.decisions.playable import rendered
from tests.decisions.scenes import gpu_pod, no_writes
from tests.decisions.test_driver_gate import driver


def at(version, **more):
    addons = driver(version, automatic=False, **more)
    return {**addons, "nvidia": {**addons["nvidia"], "version": "v26.3.3"}}


def entry_in(result):
    return yaml.safe_load(re.search(r"\{id: .*?\}", result.text)[0])


def variable_in(result):
    return re.search(r"GPU_LIFECYCLE_ALLOW=(\S+)", result.text)[1]


@pytest.fixture
def loaded(fake, fake_stack):
    fake_stack.configure(at("1.0")).up().ok()
    return gpu_pod(fake)


def test_a_bound_waiver_covers_one_change_and_is_then_reported_as_spent(fake, fake_stack, loaded):
    refusal = fake_stack.configure(at("2.0")).up().refused("driver-rollout", 'spec.driver.version: "1.0" -> "2.0" in')
    allow = [entry_in(refusal)]
    with no_writes(fake):
        fake_stack.configure(at("3.0"), allow=allow).up().refused("driver-rollout")
        fake_stack.configure(at("3.0")).up(allow=variable_in(refusal)).refused("driver-rollout")

    waived = fake_stack.configure(at("2.0"), allow=allow).up().ok()

    assert "waived [driver-rollout]" in waived.text and "-waiver]" not in waived.text
    assert "info [spent-waiver]" in fake_stack.up().ok().text
    fake_stack.configure(at("1.0"), allow=allow).up().refused("driver-rollout")


def test_a_bound_waiver_holds_whichever_pods_run(fake, fake_stack, loaded):
    refusal = fake_stack.configure(at("2.0")).up().refused("driver-rollout")
    fake.add_node("gpu-1", "nvidia")
    assert "waived [driver-rollout]" in fake_stack.up(allow=variable_in(refusal)).ok().text


def test_values_that_are_hidden_still_tell_changes_apart(fake_stack, loaded):
    first, second = (
        fake_stack.configure(at("1.0", env=[{"name": "FLAGS", "value": value}])).up().refused("driver-rollout")
        for value in ("first-flags", "second-flags")
    )
    assert "first-flags" not in first.text
    assert variable_in(first) != variable_in(second)


def test_a_waiver_for_a_version_still_works_and_is_told_its_bound_form(fake_stack, loaded):
    bound = entry_in(fake_stack.configure(at("2.0")).up().refused("driver-rollout"))
    old = {"id": "driver-rollout", "addon": "nvidia", "version": "v26.3.3", "reason": "window"}

    result = fake_stack.configure(at("2.0"), allow=[old]).up().ok()

    assert "warning [unbound-waiver]" in result.text and entry_in(result) == bound
    assert "does not need it" in fake_stack.up().ok().text
    assert "info [spent-waiver]" in fake_stack.configure(at("2.0"), allow=[{**old, "version": "v1.0.0"}]).up().ok().text


@pytest.mark.parametrize(
    "holding", [lambda text: {"repository": text}, lambda text: {"env": [{"name": "FLAGS", "value": text}]}]
)
def test_a_bound_waiver_of_an_edit_does_not_cover_a_later_edit(fake, fake_stack, holding):
    def run(version, *allow):
        return fake_stack.configure(at(version, **holding("ours.example")), allow=list(allow)).up()

    run("1.0").ok()
    fake.patch(POLICY, {"spec": {"driver": holding("first.example")}}, "kubectl-edit")
    first = entry_in(run("2.0").refused("live-edits"))
    fake.patch(POLICY, {"spec": {"driver": holding("second.example")}}, "kubectl-edit")

    run("2.0", entry_in(run("2.0", first).refused("live-edits"))).ok()

    assert fake.get(POLICY)["spec"]["driver"].items() >= holding("ours.example").items()


def test_a_bundled_add_on_is_waived_under_its_own_name(fake, fake_stack):
    def run(version, *allow):
        nvidia = rendered("nvidia", f"nvidia-gpu-operator/{version}")
        return fake_stack.configure({"nvidia": nvidia}, allow=list(allow)).up()

    run("v25.10.1").ok()
    (master,) = filter(nfd.ENTRY.is_controller, fake.all(kinds.DEPLOYMENT))
    fake.patch(Ref.of(master), {"spec": {"replicas": 2}}, "kubectl-edit")
    entry = entry_in(run("v26.3.3").refused("live-edits"))

    waived = run("v26.3.3", entry).ok()

    assert entry["addon"] == "nfd" and "waived [live-edits]" in waived.text and "-waiver]" not in waived.text
    assert "info [spent-waiver] The waiver of live-edits for nfd" in fake_stack.up().ok().text


def test_a_bound_waiver_covers_no_finding_that_names_no_change():
    assert not Waiver("live-edits", "nvidia", "a" * 12).covers(Finding("live-edits", "", "", "", addon="nvidia"))


@pytest.mark.parametrize("secret", ["old-Secret-9x", 'pä"ss\\wörd1'])
def test_no_changed_field_shows_a_present_or_a_former_secret(secret):
    plain, holding = (kinds.CONFIG_MAP.new("c", "default", data={"a": text}) for text in ("plain", secret))
    holding["metadata"]["annotations"] = Secrets([secret]).places(holding)

    (going,) = described(Pair(plain, holding, changes=True), [("data", "a")], Secrets())
    (coming,) = described(Pair(holding, plain, changes=True), [("data", "a")], Secrets([secret]))

    assert (str(going), str(coming)) == ('data.a: "[removed]" -> "plain"', "data.a")
    assert secret[-4:] not in str([going.identity, coming.identity])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("driver-rollout:nvidia@", "is not a change id"),
        ("driver-rollout:nvidia@v26.3.3", "is not a change id"),
        ("user-objects-at-risk:kueue@abcdefghijkl", "cannot be bound"),
    ],
)
def test_a_wrong_binding_is_an_error_and_never_a_wider_waiver(text, message):
    with pytest.raises(ConfigError, match=message):
        parse_waivers([text], "--allow")


def test_a_waiver_in_the_stack_file_needs_a_change_or_a_version():
    unlimited = {"id": "driver-rollout", "addon": "nvidia", "reason": "always"}
    with pytest.raises(ValueError, match="set `change`"):
        Allowance.model_validate(unlimited)
