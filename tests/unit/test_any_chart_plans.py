"""What a plan works out from the objects of a chart that the catalog does not describe."""

import shutil

import pytest

from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.errors import ConfigError
from gpu_lifecycle.model.objects import Kind, labels_of, name_of
from gpu_lifecycle.plan.images import image_fields
from gpu_lifecycle.plan.pod_security import Level, level_of
from gpu_lifecycle.plan.secrets import Secrets
from gpu_lifecycle.program.project import Project
from gpu_lifecycle.program.stackfile import validated
from tests.decisions.charts import WIDGET, annotated, deployment, hook_job, plain, widgets
from tests.fake import addons
from tests.support.plans import install_named, plan_of
from tests.support.sources import SAMPLES, render_path, sample, upstream, write_chart


@pytest.fixture
def planned(tmp_path):
    """Plans add-ons that are given as an object list, or as such a list and further settings."""

    def entry(name, given):
        if isinstance(given, dict):
            return given
        objects, settings = given if isinstance(given, tuple) else (given, {})
        (tmp_path / name).write_text(addons.manifest_text(objects))
        return {"manifests": str(tmp_path / name), **settings}

    return lambda **listed: plan_of({name: entry(name, given) for name, given in listed.items()})


def order(plan):
    return {install.name: install.after for install in plan.installs}


def test_it_starts_after_the_built_in_add_ons_and_what_it_needs(planned):
    plan = planned(
        a=plain("a", WIDGET.new("w")),
        b=(plain("b"), {"after": ["a"]}),
        c=plain("c"),
        widgets=widgets(),
        nfd=addons.nfd(),
    )
    assert list(order(plan).items()) == [
        ("nfd", []),
        ("c", ["nfd"]),
        ("widgets", ["nfd"]),
        ("a", ["nfd", "widgets"]),
        ("b", ["a", "nfd", "widgets"]),
    ]


def test_a_built_in_add_on_that_needs_it_starts_after_it(planned):
    plan = planned(widgets=widgets(), kueue=addons.kueue(), nfd=[*addons.nfd(), WIDGET.new("w")])
    assert order(plan) == {"kueue": [], "widgets": ["kueue"], "nfd": ["kueue", "widgets"]}


def test_a_cycle_is_named_with_the_reason_for_each_link(planned):
    with pytest.raises(ConfigError, match="form a cycle") as raised:
        planned(a=plain("a", WIDGET.new("w")), widgets=(widgets(), {"after": ["a"]}))
    assert "a starts after widgets, as it has Widget a/w." in str(raised.value)
    assert "widgets starts after a, as its `after` setting requires it." in str(raised.value)


def test_after_takes_only_the_stacks_add_ons(planned):
    assert order(planned(a=(plain("a"), {"after": ["kueue"]}), kueue={"external": True})) == {"a": []}
    with pytest.raises(ConfigError, match=r"no other add-on 'widget'\. Did you mean 'widgets'"):
        planned(a=(plain("a"), {"after": ["widget"]}), widgets=widgets())


@pytest.mark.parametrize(
    ("name", "addon", "complaint"),
    [
        ("keue", {"external": True}, "Did you mean 'kueue'"),
        ("kuberay", {"version": "1.7.0"}, "needs `chart` or `manifests`"),
        ("kmm", {"chart": "kmm"}, "reserved for a subchart of another add-on"),
        ("My Chart", {"chart": "mine"}, "is not a name"),
        ("mine", {"chart": "mine", "hooks": {"*": True}}, "'run' or 'skip'"),
        ("mine", {"chart": "mine", "finalizers": ["a b"]}, "is not the name of a finalizer"),
    ],
)
def test_a_faulty_entry_is_named(tmp_path, name, addon, complaint):
    with pytest.raises(ConfigError, match=complaint):
        validated({"addons": {name: addon}}, Project(tmp_path, "p", tmp_path, ".venv"), "the file", Secrets())


def test_a_built_in_chart_cannot_pass_its_checks_by_under_another_name():
    for source in (sample("kueue"), upstream("kueue")):
        with pytest.raises(ConfigError, match="List that add-on under the name `kueue`"):
            plan_of({"queues": source})


def test_a_bundled_nfd_is_an_install_of_its_own_under_any_alias(tmp_path):
    def bundling(name):
        chart = write_chart(tmp_path / name, addons.manifest_text(plain(name)))
        shutil.copytree(SAMPLES["nfd"], tmp_path / name / "charts" / "node-feature-discovery")
        with (tmp_path / name / "Chart.yaml").open("a") as metadata:
            metadata.write("dependencies: [{name: node-feature-discovery, alias: labels, version: '*'}]\n")
        return chart

    alone = plan_of({"a": bundling("a")})
    assert (order(alone), len(install_named(alone, "a").objects)) == ({"nfd": [], "a": ["nfd"]}, 2)
    both = {name: bundling(name) for name in "bc"}
    assert [finding.id for finding in plan_of(both).findings] == ["duplicate-nfd"]
    shared = plan_of({**both, "nfd": sample("nfd")})
    assert (shared.findings, install_named(shared, "nfd").addon) == ([], "nfd")


def test_a_crd_or_namespace_that_is_a_hook_is_an_ordinary_object(planned):
    hooked = [annotated(obj, hook="pre-install") for obj in (addons.crd(WIDGET), kinds.NAMESPACE.new("spare"))]
    plan = planned(a=plain("a", *hooked))
    assert (plan.installs[0].hooks, list(map(name_of, plan.namespaces))) == ({}, ["a", "spare"])
    assert len(kinds.CRD.among(plan.objects)) == 1


def test_images_include_those_of_hooks_flags_and_custom_resources(planned):
    controller = deployment("widgets")
    flags = ["--reloader=quay.example/tools/reloader:v1", "--url=https://example.org/a:b", "--peer=a.example:80"]
    controller["spec"]["template"]["spec"]["containers"][0]["args"] = flags
    resource = WIDGET.new("w", spec={"image": "toys/widget:3", "name": "a:b"})
    plan = planned(widgets=[addons.crd(WIDGET), controller, resource, hook_job("setup", "pre-install")])

    assert {field.image for field in image_fields(plan.installs[0])} == {
        *("registry.example/widgets/operator:1.0.0", "registry.example/tools/hook:1"),
        *("quay.example/tools/reloader:v1", "toys/widget:3"),
    }


def test_a_time_in_an_annotation_is_no_change(tmp_path):
    template = "{apiVersion: v1, kind: ConfigMap, metadata: {name: a, annotations: {at: '{{ now | unixEpoch }}'}}}"
    listed = {"a": write_chart(tmp_path / "a", template)}
    assert plan_of(listed).objects == plan_of(listed).objects


STRICT = {
    "allowPrivilegeEscalation": False,
    "runAsNonRoot": True,
    "seccompProfile": {"type": "RuntimeDefault"},
    "capabilities": {"drop": ["ALL"]},
}


@pytest.mark.parametrize(
    ("container", "pod", "level"),
    [
        ({"securityContext": STRICT}, {"volumes": [{"name": "a", "emptyDir": {}}]}, Level.RESTRICTED),
        ({"securityContext": STRICT}, {"volumes": [{"name": "a", "nfs": {}}]}, Level.BASELINE),
        ({"securityContext": {"capabilities": {"add": ["CHOWN"]}}}, {}, Level.BASELINE),
        ({"securityContext": {"capabilities": {"add": ["SYS_ADMIN"]}}}, {}, Level.PRIVILEGED),
        ({"securityContext": {"privileged": True}}, {}, Level.PRIVILEGED),
        ({"ports": [{"hostPort": 9100}]}, {}, Level.PRIVILEGED),
        ({"securityContext": STRICT}, {"volumes": [{"name": "a", "hostPath": {}}]}, Level.PRIVILEGED),
        ({}, {"securityContext": {"seccompProfile": {"type": "Unconfined"}}}, Level.PRIVILEGED),
    ],
)
def test_the_pod_security_level(container, pod, level):
    assert level_of(addons.workload(kinds.DEPLOYMENT, "a", "a", {"name": "a", **container}, **pod)) is level


def test_what_upstreams_renders_show():
    renders = {"volcano": "volcano/v1.15.1", "monitoring": "kube-prometheus-stack/v88.5.3"}
    plan = plan_of({name: {"manifests": str(render_path(render))} for name, render in renders.items()})
    volcano = install_named(plan, "volcano")

    assert plan.versions == {"monitoring": "88.5.3", "volcano": "unknown"}
    assert {name_of(each): list(labels_of(each).values()) for each in plan.namespaces} == {
        "monitoring": ["privileged"],
        "volcano-system": [],
    }
    controllers = volcano.traits.controllers_of(Kind("batch.volcano.sh", "Job"))
    assert [ref.name for ref in controllers] == ["volcano-controllers", "volcano-scheduler"]
    assert [hook["kind"] for hook in volcano.hooks["pre-install"]][-1] == "Job"
