"""Add-ons beside each other: what is derived for them, and where they do not add up."""

import pytest
import yaml

from gpu_lifecycle.catalog import amd, gpustack, nfd
from gpu_lifecycle.catalog.nfd_settings import Labelling
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import Kind, Ref, name_of, namespace_of
from gpu_lifecycle.model.settings import StackSettings
from gpu_lifecycle.plan.composition import derive
from gpu_lifecycle.teardown.order import Stage
from tests.support.plans import install_named, plan_of
from tests.support.sources import sample, samples, upstream, variant

CHART, EXTERNAL = {"version": "1.0.0"}, {"external": True}
PCI = "worker.config.sources.pci"
DEFAULT = amd.DEVICE_CONFIG.named("default", "kube-amd-gpu")


def derived_for(addons, **more):
    settings = StackSettings.model_validate({"cluster": {"context": "none"}, "addons": addons, **more})
    derived = derive(settings, {name: addon.values for name, addon in settings.addons.items()})
    assert all(each.reason for each in derived)
    return {(each.addon, each.key): each.value for each in derived}


def found(plan):
    return [(finding.id, finding.addon, finding.severity.value) for finding in plan.findings]


def amd_plan(root=None, live=(), **settings):
    return plan_of({"amd": upstream("amd", **settings), "nfd": EXTERNAL, "cert-manager": EXTERNAL}, root, live)


def test_a_listed_nfd_turns_the_copies_off_and_gets_what_each_vendor_needs():
    own = {
        "worker": {"tolerations": [{"key": "mine"}], "config": {"sources": {"pci": {"deviceClassWhitelist": ["08"]}}}}
    }

    derived = derived_for({"nfd": {**CHART, "values": own}, "nvidia": CHART, "amd": CHART})

    assert derived["nvidia", "nfd.enabled"] is derived["amd", "node-feature-discovery.enabled"] is False
    assert derived["nfd", f"{PCI}.deviceClassWhitelist"] == ["08", "02", "0200", "0207", "0300", "0302"]
    assert derived["nfd", f"{PCI}.deviceLabelFields"] == ["vendor"]
    tolerated = {toleration["key"] for toleration in derived["nfd", "worker.tolerations"]}
    assert tolerated >= {"mine", "nvidia.com/gpu", "amd-dcm", "amd-gpu-unhealthy"}


def test_an_external_nfd_turns_the_copies_off_and_gets_nothing():
    assert derived_for({"nfd": EXTERNAL, "nvidia": CHART}) == {("nvidia", "nfd.enabled"): False}


def test_a_vendor_alone_is_left_as_its_chart_has_it():
    assert derived_for({"nvidia": CHART}) == {}


def test_gpustack_beside_the_vendors_gets_upstreams_switches():
    derived = derived_for({"gpustack": CHART, "nvidia": CHART, "amd": CHART, "kueue": EXTERNAL})

    assert {key for key, value in derived.items() if value is False} == {
        *(("nvidia", f"{part}.enabled") for part in ("devicePlugin", "nfd", "migManager", "cdi")),
        ("amd", "node-feature-discovery.enabled"),
        ("amd", "deviceConfig.spec.devicePlugin.enableDevicePlugin"),
        ("amd", "deviceConfig.spec.devicePlugin.enableNodeLabeller"),
        ("gpustack", "deviceManager.createRuntimeClasses"),
        ("gpustack", "global.certmanager.enabled"),
        ("gpustack", "kueue.enabled"),
    }
    assert {"0b", "12", "0302"} <= set(derived["gpustack", f"node-feature-discovery.{PCI}.deviceClassWhitelist"])


def test_a_value_that_the_user_set_wins():
    nvidia = {**CHART, "values": {"cdi": {"enabled": True}}}
    assert ("nvidia", "cdi.enabled") not in derived_for({"gpustack": CHART, "nvidia": nvidia})


@pytest.mark.parametrize("others", [{}, {"cert-manager": EXTERNAL}])
def test_gpustacks_lookup_of_cert_manager_is_answered_by_the_stack(others):
    addon = sample("gpustack", values={"global": {"certmanager": {"enabled": "auto"}}})
    install = install_named(plan_of({"gpustack": addon, **others}), "gpustack")
    assert install.by_products == (["Secret/gpustack-system/gpustack-operator-worker-cert"] if others else [])


def test_gpustacks_subcharts_become_installs_and_its_hooks_are_known():
    plan = plan_of({"gpustack": sample("gpustack", values={"cleanupOnUninstall": True})})

    assert [i.name for i in plan.installs] == ["kueue", "gpustack-csi-nfs", "gpustack-csi-s3", "nfd", "gpustack"]
    assert plan.findings == []
    assert not [obj for install in plan.installs for obj in kinds.JOB.among(install.objects)]
    assert list(map(name_of, plan.namespaces)) == ["gpustack-system"]


def test_a_resource_of_a_crd_that_the_worker_registers_gets_its_real_scope(tmp_path):
    own = [Kind(gpustack.GROUP, name, "v1alpha1").new("mine") for name in ("InstanceType", "Instance")]
    (tmp_path / "own.yaml").write_text(yaml.safe_dump_all(own))
    install = install_named(plan_of({"gpustack": sample("gpustack", objects=["own.yaml"])}, tmp_path), "gpustack")
    assert list(map(namespace_of, install.phases[Stage.RESOURCES])) == ["", "gpustack-system"]


def test_what_does_not_add_up():
    bundling = {"nvidia": upstream("nvidia", "nvidia-gpu-operator/v26.3.3")}
    bundling |= {"amd": upstream("amd", "amd-gpu-operator/v1.4.1"), "cert-manager": EXTERNAL}
    assert found(plan_of(bundling)) == [("duplicate-nfd", "nfd", "blocker")]

    assert found(plan_of({"amd": upstream("amd"), "nfd": EXTERNAL})) == [("missing-dependency", "kmm", "blocker")]

    two_plugins = plan_of({"gpustack": sample("gpustack"), "nvidia": upstream("nvidia", "nvidia-gpu-operator/v26.3.3")})
    assert found(two_plugins) == [("duplicate-device-plugin", "gpustack", "blocker")]
    assert install_named(two_plugins, "nfd").addon == "gpustack"

    stock_nfd = plan_of({"gpustack": sample("gpustack"), "nfd": upstream("nfd")})
    assert found(stock_nfd) == [("missing-dependency", "gpustack", "blocker")]
    assert "deviceLabelFields" in stock_nfd.findings[0].cause

    stock_kueue = plan_of({"gpustack": sample("gpustack"), "kueue": upstream("kueue")})
    assert found(stock_kueue) == [("kueue-not-configured", "gpustack", "warning")]

    self_installing = sample("gpustack", values={"worker": {"disableApplications": ["kueue"]}})
    assert found(plan_of({"gpustack": self_installing})) == [("duplicate-controller", "gpustack", "blocker")]
    assert found(plan_of(samples("gpustack", "nvidia", "nfd", "kueue", "csi-nfs"))) == []


def test_a_newer_chart_warns_unless_it_brings_an_unknown_hook(tmp_path):
    newer = variant("gpustack", tmp_path / "newer", "0.99.0")
    assert found(plan_of({"gpustack": newer})) == [("untested-version", "gpustack", "warning")]

    hooked = variant("gpustack", tmp_path / "hooked", "0.99.0", {'"migrate-pre"': '"rewrite-models"'})
    assert ("unknown-hook", "gpustack", "blocker") in found(plan_of({"gpustack": hooked}))


@pytest.mark.parametrize(
    ("live", "is_installed"),
    [
        ({}, True),
        ({DEFAULT: False}, False),
        ({amd.DEVICE_CONFIG.named("theirs", "team"): False}, False),
        ({amd.DEVICE_CONFIG.named("theirs", "team"): False, DEFAULT: True}, True),
    ],
)
def test_amds_default_yields_to_an_existing_device_config_but_is_never_deleted_for_one(tmp_path, live, is_installed):
    plan = amd_plan(tmp_path, live)
    assert (DEFAULT in map(Ref.of, install_named(plan, "amd").objects)) == is_installed
    assert found(plan) == ([] if is_installed else [("default-left-out", "amd", "info")])


@pytest.mark.parametrize("name", ["default", "mine"])
def test_amds_default_yields_to_the_users_own(tmp_path, name):
    own = Kind(amd.GROUP, "DeviceConfig", "v1alpha1").new(name, spec={"selector": {"pool": "a"}})
    (tmp_path / "own.yaml").write_text(yaml.safe_dump(own))
    (config,) = install_named(amd_plan(tmp_path, objects=["own.yaml"]), "amd").phases[Stage.RESOURCES]
    assert (name_of(config), config["spec"]) == (name, own["spec"])


def labelling(worker=None, master=None):
    data = {"nfd-worker.conf": yaml.safe_dump(worker or {}), "nfd-master.conf": yaml.safe_dump(master or {})}
    return Labelling.of([kinds.CONFIG_MAP.new("settings", data=data)])


@pytest.mark.parametrize(
    ("label", "worker", "master", "is_dropped"),
    [
        ("pci-0302_10de.present", {"sources": {"pci": {"deviceLabelFields": ["vendor"]}}}, None, True),
        ("pci-0302_10de.present", {"sources": {"pci": {"deviceLabelFields": ["vendor", "class"]}}}, None, False),
        ("pci-0302_10de.present", {"sources": {"pci": {"deviceClassWhitelist": ["12"]}}}, None, True),
        ("pci-0302_10de.present", {"sources": {"pci": {"deviceClassWhitelist": ["0302"]}}}, None, False),
        ("kernel-version.full", {"core": {"labelSources": ["all", "-kernel"]}}, None, True),
        ("kernel-version.full", {"core": {"labelWhiteList": "^pci-"}}, None, True),
        ("nvidia.com/gpu.product", {"core": {"labelWhiteList": "^pci-"}}, None, False),
        ("nvidia.com/gpu.product", None, {"denyLabelNs": ["*"]}, True),
        ("nvidia.com/gpu.product", None, {"denyLabelNs": ["*"], "extraLabelNs": ["nvidia.com"]}, False),
    ],
)
def test_which_labels_a_change_of_nfds_settings_drops(label, worker, master, is_dropped):
    qualified = label if "/" in label else nfd.FEATURE_PREFIX + label
    devices = [{"class": "0302", "vendor": "10de"}]
    assert labelling(worker, master).drops(qualified, labelling(), devices) == is_dropped
