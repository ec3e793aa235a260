"""Planning, on upstream's renders with all their quirks."""

import json

import pytest
import yaml

from gpu_lifecycle.catalog import CATALOG
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.errors import ConfigError
from gpu_lifecycle.model.objects import Kind, Ref, labels_of, name_of, namespace_of
from gpu_lifecycle.model.values import leaves
from gpu_lifecycle.teardown.order import Stage
from tests.support import objects
from tests.support.plans import install_named, plan_of
from tests.support.sources import render_path, sample, upstream

# With the number of objects that are no hooks, and the installs that they make.
RENDERS = [
    ("nvidia", "nvidia-gpu-operator/v23.9.0", "v23.9.0", 23, ["nfd", "nvidia"]),
    ("nvidia", "nvidia-gpu-operator/v25.3.4", "v25.3.4", 24, ["nfd", "nvidia"]),
    ("nvidia", "nvidia-gpu-operator/v25.10.1", "v25.10.1", 24, ["nfd", "nvidia"]),
    ("nvidia", "nvidia-gpu-operator/v26.3.3", "v26.3.3", 24, ["nfd", "nvidia"]),
    ("amd", "amd-gpu-operator/v1.2.0", "v1.2.0", 63, ["nfd", "kmm", "amd"]),
    ("amd", "amd-gpu-operator/v1.4.1", "v1.4.1", 71, ["nfd", "kmm", "amd"]),
    ("amd", "amd-gpu-operator/v1.5.1", "v1.5.1", 97, ["nfd", "kmm", "amd"]),
    ("cert-manager", "cert-manager/v1.21.1", "v1.21.1", 46, ["cert-manager"]),
    ("kueue", "kueue/v0.14.8", "0.14.8", 69, ["kueue"]),
    ("kueue", "kueue/v0.17.0", "0.17.0", 78, ["kueue"]),
    ("kueue", "kueue/v0.19.2", "0.19.2", 78, ["kueue"]),
    ("nfd", "node-feature-discovery/v0.17.4", "0.17.4", 17, ["nfd"]),
    ("nfd", "node-feature-discovery/v0.19.0", "0.19.0", 17, ["nfd"]),
    ("csi-nfs", "csi-driver-nfs/v4.13.4", "4.13.4", 9, ["csi-nfs"]),
    ("csi-s3", "csi-driver-s3/v0.43.7", "0.43.7", 12, ["csi-s3"]),
]


@pytest.mark.parametrize(("addon", "render", "version", "count", "installs"), RENDERS)
def test_each_render_is_normalised_and_split(addon, render, version, count, installs):
    plan = plan_of({"cert-manager": {"external": True}, addon: upstream(addon, render)})
    planned = [obj for install in plan.installs for obj in install.objects]

    assert plan.findings == []
    assert [install.name for install in plan.installs] == installs
    assert (plan.versions[addon], len(planned)) == (version, count)
    assert not [path for obj in planned for path, value in leaves(obj) if value is None]
    assert not [obj for obj in planned if "status" in obj]
    assert all(namespace_of(obj) for obj in planned if Kind.of(obj) in (*kinds.WORKLOADS, kinds.SERVICE_ACCOUNT))
    assert not any(namespace_of(obj) for obj in planned if Kind.of(obj) in kinds.REGISTRATIONS)
    for install in plan.installs:
        controllers = [obj for obj in install.objects if Kind.of(obj) in kinds.CONTROLLERS]
        # These two have a webhook in a Deployment of its own.
        assert sum(map(install.entry.is_controller, controllers)) == 1 + (install.name in ("kmm", "cert-manager"))
        others = (entry for entry in CATALOG.values() if not entry.name.endswith(install.name))
        assert not [entry.name for entry in others if any(map(entry.is_controller, controllers))]


def test_a_listed_nfd_replaces_the_bundled_one():
    bundled = plan_of({"nfd": upstream("nfd"), "nvidia": upstream("nvidia", "nvidia-gpu-operator/v26.3.3")})
    without = plan_of({"nfd": upstream("nfd"), "nvidia": upstream("nvidia")})
    assert [install.objects for install in bundled.installs] == [install.objects for install in without.installs]


def test_a_render_without_comments_splits_the_same_way(tmp_path):
    source = render_path("nvidia-gpu-operator/v26.3.3")
    documents = [each for each in yaml.load_all(source.read_text(), yaml.CSafeLoader) if each]
    (tmp_path / "list.json").write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": documents}))

    bare, commented = (plan_of({"nvidia": {"manifests": str(path)}}) for path in (tmp_path / "list.json", source))

    assert [install.objects for install in bare.installs] == [install.objects for install in commented.installs]


def test_phases_and_namespaces():
    plan = plan_of({addon: upstream(addon) for addon in ("nvidia", "nfd", "kueue", "csi-nfs")})

    assert [install.name for install in plan.installs] == ["kueue", "csi-nfs", "nfd", "nvidia"]
    assert list(map(name_of, install_named(plan, "nvidia").phases[Stage.RESOURCES])) == ["cluster-policy"]
    assert len(install_named(plan, "kueue").phases[Stage.REGISTRATIONS]) == 4
    levels = {name_of(n): labels_of(n).get("pod-security.kubernetes.io/enforce") for n in plan.namespaces}
    assert levels == {"gpu-operator": "privileged", "kueue-system": None, "node-feature-discovery": "privileged"}


def test_an_unknown_hook_is_a_blocker(tmp_path):
    hook = objects.job("migrate-db")
    hook["metadata"]["annotations"] = {"helm.sh/hook": "pre-install"}
    (tmp_path / "hook.json").write_text(json.dumps(hook))
    (tmp_path / "nfd.yaml").write_text(render_path("node-feature-discovery/v0.19.0").read_text())

    (finding,) = plan_of({"nfd": {"manifests": str(tmp_path), "namespace": "node-feature-discovery"}}).findings

    assert (finding.id, finding.objects, finding.blocks) == ("unknown-hook", (Ref.of(hook),), True)


def test_equal_copies_merge_and_differing_ones_are_refused(tmp_path):
    def plan_with(*flavors):
        (tmp_path / "own.yaml").write_text(yaml.safe_dump_all(flavors))
        return plan_of({"kueue": sample("kueue", objects=["own.yaml"])}, tmp_path)

    merged = plan_with(objects.flavor("a"), objects.flavor("a"))
    assert len(merged.installs[0].phases[Stage.RESOURCES]) == 1
    with pytest.raises(ConfigError, match=r"ResourceFlavor a is defined twice.*line 1 .*line \d+"):
        plan_with(objects.flavor("a"), objects.flavor("a", topologyName="b"))


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("", "contains no object"),
        ("metadata:\n\tname: a", "not tabs"),
        ("kind:\xa0A\nname: a", "no-break space"),
        ("```yaml\n", "fence"),
    ],
)
def test_what_is_wrong_with_an_objects_file_is_named(tmp_path, text, advice):
    (tmp_path / "own.yaml").write_text(text)
    with pytest.raises(ConfigError, match=advice):
        plan_of({"kueue": sample("kueue", objects=["own.yaml"])}, tmp_path)
