"""What the components make of their arguments and options. tests/lifecycle/test_library.py has the orderings."""

import asyncio
import contextvars
import json
from contextlib import chdir
from dataclasses import replace
from unittest.mock import Mock

import pulumi
import pulumi_kubernetes as k8s
import pytest
from pulumi import ResourceOptions as Opts
from pulumi.runtime import mocks, settings
from pulumi.runtime.rpc import is_rpc_secret, unwrap_rpc_secret
from pulumi.runtime.stack import wait_for_rpcs

from gpu_components import Addon, CsiDriver, GpuPlatform, Kueue, Operator, StackSettings
from gpu_lifecycle.automation.rebinding import vanished
from gpu_lifecycle.cluster.client import Cluster
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.errors import ClusterError, LifecycleError, Unreachable
from gpu_lifecycle.model.objects import Ref
from gpu_lifecycle.model.target import REBOUND_TO
from gpu_lifecycle.ordering.graph import GUARDS
from tests.decisions.charts import plain, widgets
from tests.decisions.scenes import kueue_with, no_writes
from tests.fake import addons
from tests.fake.api import FakeTransport
from tests.fake.clock import SerialPool
from tests.fake.cluster import CONTEXT, FakeCluster

TOKEN = "sesame-open-up"


class Echo(pulumi.runtime.Mocks):
    def __init__(self):
        self.inputs = {}

    def new_resource(self, args):
        self.inputs[args.typ.rpartition(":")[2], args.name] = args.inputs
        return "id", args.inputs

    def call(self, args):
        raise NotImplementedError


@pytest.fixture
def declare(fake, fake_stack):
    """Runs a program, and returns its resources' inputs by short type and name."""
    (fake_stack.root / "nfs.yaml").write_text(addons.manifest_text(addons.csi_nfs()))

    async def run(program):
        asyncio.get_running_loop().set_default_executor(SerialPool())
        asyncio.get_running_loop().set_exception_handler(lambda *_: None)  # Each failed Output would log the error.
        echo = Echo()
        settings.configure(settings.Settings("shop", "prod"))  # Or an earlier program's Outputs are awaited.
        mocks.set_mocks(echo, "shop", "prod", preview=False)
        program()
        await wait_for_rpcs()
        return echo.inputs

    with chdir(fake_stack.root):
        yield lambda program: contextvars.Context().run(asyncio.run, run(program))


def nfs(name="nfs", **arguments):
    return CsiDriver(name, driver="nfs", manifests="nfs.yaml", **arguments)


def kubeconfig_text(*contexts, **more):
    document = {
        "clusters": [{"name": each, "cluster": {"server": f"https://{each}.invalid"}} for each in contexts],
        "users": [{"name": each, "user": {"token": f"{TOKEN}-{each}"}} for each in contexts],
        "contexts": [{"name": each, "context": {"cluster": each, "user": each}} for each in contexts],
    }
    return json.dumps(document | more)


def provider(name="p", **more):
    return k8s.Provider(name, **{"kubeconfig": kubeconfig_text("east"), **more})


def error_of(declare, program):
    with pytest.raises(LifecycleError) as raised:
        declare(program)
    assert isinstance(raised.value, pulumi.RunError), "Pulumi would print a traceback."
    assert TOKEN not in str(raised.value)
    return str(raised.value)


def site_of(inputs, name="nfs"):
    return unwrap_rpc_secret(inputs["Preflight", f"{name}/preflight"]["site"])


@pytest.mark.parametrize(
    "options",
    [
        lambda: Opts(provider=provider()),
        lambda: Opts(providers=[provider()]),
        lambda: Opts(providers={"kubernetes": provider()}),
        lambda: Opts(parent=pulumi.ComponentResource("acme:index:Team", "team", None, Opts(providers=[provider()]))),
    ],
)
def test_the_cluster_is_the_providers_however_that_is_given(declare, options):
    assert site_of(declare(lambda: nfs(opts=options())))["connection"]["context"] == "east"


def test_only_the_chosen_contexts_credentials_are_stored_and_as_a_secret(declare):
    inputs = declare(lambda: nfs(kubeconfig=kubeconfig_text("east", "west"), context="west"))

    assert is_rpc_secret(inputs["Preflight", "nfs/preflight"]["site"])
    assert f"{TOKEN}-west" in site_of(inputs)["connection"]["text"]
    assert f"{TOKEN}-east" not in repr(inputs)


def test_a_providers_delete_unreachable_is_stored_for_the_destroy(declare):
    inputs = declare(lambda: nfs(opts=Opts(provider=provider(delete_unreachable=True))))

    assert site_of(inputs)["deleteUnreachable"] is True
    assert inputs["kubernetes", "nfs/cluster"]["deleteUnreachable"] == "true"


@pytest.mark.parametrize(
    ("program", "message"),
    [
        (nfs, "No cluster is named"),
        (lambda: nfs(opts=Opts(provider=k8s.Provider("ambient"))), "the current context is never assumed"),
        (lambda: nfs(kubeconfig=kubeconfig_text("east", "west")), "has 2 contexts"),
        (lambda: nfs(kubeconfig=kubeconfig_text("east"), context="west"), "west"),
        (lambda: nfs(kubeconfig=kubeconfig_text("east")[:-9]), "is not a valid kubeconfig"),
        (lambda: nfs(kubeconfig=json.loads(kubeconfig_text("east"))), "must be text"),
        (lambda: nfs(opts=Opts(provider=provider(render_yaml_to_directory="out"))), "`render_yaml_to_directory`"),
        (lambda: nfs(opts=Opts(provider=provider(cluster="west"))), "it sets `cluster`"),
        (lambda: nfs(opts=Opts(provider=pulumi.ProviderResource("aws", "cloud"))), "is a provider for aws"),
        (lambda: nfs(opts=Opts(provider=provider(), providers=[provider("q")])), "more than one provider"),
        (lambda: nfs(kubeconfig=kubeconfig_text("east"), valeus={}), "values"),
        (lambda: nfs(values={"tolerations": [k8s.core.v1.TolerationArgs()]}), "tolerations.0: a TolerationArgs"),
        (lambda: nfs(objects=[{"data": {"a": pulumi.Output.secret(TOKEN.encode())}}]), "data.a: a bytes"),
        (lambda: Operator("gpu", vendor="nvida"), "nvidia"),
        (lambda: GpuPlatform("gpu", {"nfd": {}}), "Write `addons=`"),
    ],
)
def test_a_mistake_is_named_with_no_credential_and_no_traceback(declare, program, message):
    assert message in error_of(declare, program)


@pytest.mark.parametrize(
    ("option", "value"),
    [
        ("ignore_changes", ["values"]),
        ("custom_timeouts", pulumi.CustomTimeouts(create="1m")),
        ("replace_on_changes", ["*"]),
        ("import_", "id"),
        ("delete_before_replace", False),
    ],
)
def test_an_option_that_cannot_be_honoured_is_refused_by_name(declare, option, value):
    assert f"`{option}`" in error_of(declare, lambda: Kueue("queues", opts=Opts(**{option: value})))


@pytest.fixture
def second_cluster(fake, tmp_path, monkeypatch):
    """The context `west` leads to it, and every other to the first."""
    (tmp_path / "west").mkdir()
    west = FakeCluster(tmp_path / "west", seed=1)

    def connect(cls, connection, *_, **__):
        return cls(FakeTransport((west if connection.context == "west" else fake).api))

    monkeypatch.setattr(Cluster, "connect", classmethod(connect))
    return west


def test_a_provider_must_lead_to_the_cluster_in_the_settings(declare, fake, second_cluster):
    def program(context):
        cluster = {"context": CONTEXT, "kubeconfig": str(fake.kubeconfig)}
        return lambda: nfs(cluster=cluster, opts=Opts(provider=provider(kubeconfig=kubeconfig_text(context))))

    assert second_cluster.cluster.uid() in error_of(declare, program("west"))
    assert "text" not in site_of(declare(program("east")))["connection"]


@pytest.mark.parametrize("options", [Opts, lambda: Opts(provider=provider())])
def test_the_installs_can_be_read_at_once(declare, fake, options):
    cluster, found = {"context": CONTEXT, "kubeconfig": str(fake.kubeconfig)}, []
    given = StackSettings(cluster=cluster, addons={"csi-nfs": {"manifests": "nfs.yaml"}})

    declare(lambda: found.extend(GpuPlatform("gpu", given, opts=options()).installs))

    assert found == ["csi-nfs"]


def test_one_add_on_twice_is_refused_on_one_cluster_and_fine_on_two(declare, second_cluster):
    def program(context):
        return lambda: [nfs("a", kubeconfig=kubeconfig_text("east")), nfs("b", kubeconfig=kubeconfig_text(context))]

    assert "would both install csi-nfs" in error_of(declare, program("east-again"))
    inputs = declare(program("west"))
    assert {site_of(inputs, name)["stack"] for name in "ab"} == {"shop.prod.Csi.a", "shop.prod.Csi.b"}


def test_a_secret_that_ends_up_in_a_name_is_reported(declare):
    note = {"apiVersion": "v1", "kind": "ConfigMap"}

    def program():
        objects = [{**note, "metadata": {"name": pulumi.Output.secret("swordfish")}}]
        nfs(kubeconfig=kubeconfig_text("east"), objects=objects)

    findings = unwrap_rpc_secret(declare(program)["Preflight", "nfs/preflight"]["plan"])["findings"]
    assert [(each["id"], "swordfish" in str(each)) for each in findings] == [("secret-in-name", False)]


def test_two_components_of_one_name_cannot_share_a_cluster(declare, second_cluster):
    def program(context):
        def declared():
            team = pulumi.ComponentResource("acme:index:Team", "team")
            GpuPlatform("gpu", addons={"csi-nfs": {"manifests": "nfs.yaml"}}, kubeconfig=kubeconfig_text("east"))
            GpuPlatform("gpu", addons={}, kubeconfig=kubeconfig_text(context), opts=Opts(parent=team))

        return declared

    assert "Two components on one cluster are called gpu" in error_of(declare, program("east"))
    assert declare(program("west"))


def test_the_variable_never_replaces_a_kubeconfig_that_the_program_names(declare, fake, tmp_path, monkeypatch):
    def program():
        nfs(opts=Opts(provider=provider(kubeconfig=str(fake.kubeconfig), context=CONTEXT)))

    (tmp_path / "other").write_text(kubeconfig_text(CONTEXT))
    monkeypatch.setenv("GPU_LIFECYCLE_KUBECONFIG", str(tmp_path / "other"))
    assert "GPU_LIFECYCLE_KUBECONFIG names another file" in error_of(declare, program)
    monkeypatch.setenv("GPU_LIFECYCLE_KUBECONFIG", str(fake.kubeconfig))
    assert site_of(declare(program))["connection"]["kubeconfig"] == str(fake.kubeconfig)


def test_retaining_skips_the_removal_checks_only_once_state_has_the_option(fake, fake_stack):
    def listing(*names):
        notes = [kinds.CONFIG_MAP.new(name, "kueue-system") for name in names]
        return fake_stack.configure({"kueue": {"manifests": addons.kueue(), "objects": notes}})

    listing("kept", "taken").up().ok()
    taken = kinds.CONFIG_MAP.new("taken", "kueue-system")
    fake.delete(Ref.of(taken))
    fake.create(taken)
    fake_stack.options = {"retain_on_delete": True}

    with no_writes(fake):
        listing("kept").up().refused("ownership-lost")


def test_a_destroy_is_refused_until_a_move_to_another_cluster_has_ended(fake, fake_stack, second_cluster):
    def rebound(text):
        return json.dumps(json.loads(text) | {REBOUND_TO: second_cluster.cluster.uid()})

    before = second_cluster.inventory()
    fake_stack.configure(kueue_with("main")).up().ok()
    for urn, each in fake_stack.state.items():
        if each.type.rpartition(":")[2] in GUARDS:
            fake_stack.state[urn] = replace(each, inputs=rebound(each.inputs), outputs=rebound(each.outputs))
    fake_stack.config["cluster"]["context"], fake_stack.fake = "west", second_cluster

    with no_writes(fake):
        fake_stack.destroy().fails("Finish the move")
        interrupted = fake_stack.start_up()
        while not second_cluster.all(kinds.CRD):
            assert interrupted.step()
        fake_stack.destroy().fails("Finish the move")
        fake_stack.up().ok()
        fake_stack.destroy().ok()
    assert second_cluster.inventory() == before


def test_forget_takes_no_failed_login_for_a_cluster_that_is_gone():
    dead, locked = (Mock(target=Mock(cluster_uid=uid)) for uid in ("dead", "locked"))
    failures = {locked: ClusterError("The token has expired")}

    assert vanished({**failures, dead: Unreachable("No route")}) == {"dead"}
    with pytest.raises(LifecycleError, match=r"expired.*--cluster-uid locked"):
        vanished(failures)


def test_an_addon_is_any_chart_and_leaves_a_crd_to_the_component_that_it_depends_on(declare, fake_stack):
    for name, objects in {"widgets": widgets(), "client": plain("client", widgets()[0])}.items():
        (fake_stack.root / name).write_text(addons.manifest_text(objects))

    def program():
        first = Addon("widgets", manifests="widgets", finalizers=["example.org/a"], kubeconfig=kubeconfig_text("east"))
        Addon(
            "Second",
            addon="client",
            manifests="client",
            kubeconfig=kubeconfig_text("east"),
            opts=Opts(depends_on=first),
        )

    inputs = declare(program)

    assert inputs["FinalizerDrain", "widgets/widgets"]["traits"]["widgets"]["listedFinalizers"] == ["example.org/a"]
    assert ("FinalizerDrain", "Second/client") in inputs
    assert [name.partition("/")[0] for kind, name in inputs if kind == "Crd"] == ["widgets"]
