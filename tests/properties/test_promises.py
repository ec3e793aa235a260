"""Two stacks of one name make random runs, and the promises hold through kills, tenants and controller deaths."""

import json
import re
import shutil
from dataclasses import dataclass

import pytest
from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test

from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import Kind, Ref, is_terminating, namespace_of, uid_of
from tests.fake import addons
from tests.fake.acts import is_ready
from tests.fake.cluster import KILLED
from tests.fake.engine import FakeStack
from tests.properties import neighbours
from tests.properties.neighbours import KUEUE, NAMESPACES, TEAM, essence, is_strip
from tests.support import objects

WAIVERS = "user-objects-at-risk,workloads-running,volumes-in-use"
# Preflight is apart: it holds the state's identity, so a new one is refused as another stack's.
GUARDS = ("StackLease", "TeardownGate", "FinalizerDrain", "InUseCheck", "WebhookReaper", "ResidueCheck", "Readiness")


def _kueue(version, queues):
    return {"kueue": {"manifests": addons.kueue(version), "objects": queues}}


_CSI, _GPUS = {"csi-nfs": addons.csi_nfs()}, {"nfd": addons.nfd(), "nvidia": addons.nvidia()}
# Going from one to another installs, drops or upgrades. They are few, as each graph is slow to declare.
CONFIGURATIONS = {
    "old kueue": _kueue("0.15.0", objects.queue_chain()),
    "kueue and csi": _kueue("0.16.0", objects.queue_chain()) | _CSI,
    "kueue with no queue": _kueue("0.16.0", objects.queue_chain()[1:]),
    "gpus and csi": _GPUS | _CSI,
    "csi": _CSI,
    "nothing": {},
}
CONTROLLERS = {
    "kueue": KUEUE,
    "nfd": kinds.DEPLOYMENT.named("nfd-master", NAMESPACES["nfd"]),
    "nvidia": kinds.DEPLOYMENT.named("gpu-operator", NAMESPACES["nvidia"]),
}


@dataclass(frozen=True)
class Tenancy:
    """A tenant makes this object only while `needs` is there, and it must then stay there unless that is waived."""

    make: object
    needs: Ref


TENANCIES = {
    "queue": Tenancy(
        lambda job: objects.LOCAL_QUEUE.new("mine", TEAM, spec={}), kinds.CRD.named("localqueues.kueue.x-k8s.io")
    ),
    "flavor": Tenancy(lambda job: objects.flavor("mine"), kinds.CRD.named("resourceflavors.kueue.x-k8s.io")),
    "admitted work": Tenancy(neighbours.admitted_workload, objects.CLUSTER_QUEUE.named("main")),
    "gpu pod": Tenancy(
        lambda job: neighbours.gpu_pod(), kinds.DAEMON_SET.named("nvidia-device-plugin-daemonset", NAMESPACES["nvidia"])
    ),
    "volume": Tenancy(lambda job: neighbours.volume(), kinds.DAEMON_SET.named("csi-nfs-node", NAMESPACES["csi-nfs"])),
    "claim": Tenancy(lambda job: neighbours.claim("kueue"), kinds.NAMESPACE.named(NAMESPACES["kueue"])),
}


def _one_in(many, rare, usual):
    """Unlike `one_of`, this sets the odds."""
    return st.sampled_from(range(many)).flatmap(lambda draw: rare if draw == many - 1 else st.just(usual))


configurations = st.sampled_from(list(CONFIGURATIONS))
stacks = _one_in(5, st.just(1), 0)
waivers = _one_in(4, st.just(WAIVERS), "")
kills = _one_in(2, st.tuples(st.sampled_from(range(1, 25)), st.booleans()), None)
picks = st.sampled_from(range(60))


class Promises(RuleBasedStateMachine):
    """Every rule that makes a run judges it, as some promises are about the writes on its way."""

    def __init__(self, fake, both):
        super().__init__()
        self.fake, self.stacks, self.theirs = fake, both, set()
        with neighbours.noting(fake, self.theirs):
            self.job = fake.create(*neighbours.look_alikes(), objects.job("batch", TEAM))
        self.before = fake.inventory()
        self.tenants = {}  # By name, the Ref of what is there.
        self.makers = {}  # By UID, the stack whose run created the object.
        self.whole = set()  # The stacks whose last write was that of a whole, successful `up`.
        self.kept = set()  # The namespaces that a run said it left for a tenant's sake.
        self.has_failed = False

    @initialize(name=configurations, kill=_one_in(2, kills, None), tenants=st.sets(st.sampled_from(list(TENANCIES))))
    def begin(self, name, kill, tenants):
        self.up(0, name, kill, "")
        for tenant in sorted(tenants):
            self.tenant_comes_or_goes(tenant)

    @rule(which=stacks, name=configurations, kill=kills, allow=waivers)
    def up(self, which, name, kill, allow):
        stack, earlier = self.stacks[which], self.stacks[which].config
        stack.configure(CONFIGURATIONS[name])
        if not self._judged(stack.start_up(allow=allow), kill, allow).code:
            self.whole.add(stack)
        elif stack in self.whole:
            stack.config = earlier  # The user takes back a change that was refused.

    @rule(which=stacks, kill=kills, allow=waivers)
    def destroy(self, which, kill, allow):
        self._judged(self.stacks[which].start_destroy(allow=allow), kill, allow)

    @rule(pick=picks, is_up=st.booleans(), kill=_one_in(2, kills, None), allow=waivers)
    def run_with_a_target(self, pick, is_up, kill, allow):
        stack = self.stacks[0]
        if not (urns := sorted(urn for urn, each in stack.state.items() if urn == each.urn)):
            return
        start, was_whole = stack.start_up if is_up else stack.start_destroy, stack in self.whole
        run = start(target=[urns[pick % len(urns)]], dependents=True, allow=allow)
        if not self._judged(run, kill, allow).code and was_whole:
            previewed = [urn for _, urn in run.operations]
            unseen = [str(w.ref) for w in self.fake.writes() if w.verb == "delete" and not self._is_shown(w, previewed)]
            self._require(not unseen, f"its preview did not show that it would delete {unseen}")

    def _is_shown(self, write, urns):
        """A CRD stands for its contents too, and a reaper for what its controller made."""
        crd = f"{write.ref.kind.name.lower().removesuffix('y')}(s|ies).{write.ref.kind.group}"
        is_content = any(re.search(f"/{crd}$", urn) for urn in urns)
        is_reaped = uid_of(write.before) not in self.makers and any("WebhookReaper" in urn for urn in urns)
        is_lease = write.ref.kind == kinds.LEASE and any("StackLease" in urn for urn in urns)
        return is_content or is_reaped or is_lease or any(urn.endswith(write.ref.name) for urn in urns)

    @rule(spared=st.sets(st.sampled_from(GUARDS), max_size=4), with_preflight=_one_in(5, st.just(True), False))
    def replace_guards(self, spared, with_preflight):
        if urns := self._guards(*(set(GUARDS) - spared), *["Preflight"] * with_preflight):
            self._up_in_vain(urns)

    @rule(pick=picks)
    def rename_a_guard(self, pick):
        if (stack := self.stacks[0]) in self.whole:
            # A renamed reaper forgets the nodes' labels, which a test below shows.
            urns = self._guards(*set(GUARDS) - {"WebhookReaper"})
            stack.rename(urns[pick % len(urns)], "earlier")
            self._up_in_vain([])

    def _guards(self, *types):
        return sorted(
            urn for urn, each in self.stacks[0].state.items() if urn == each.urn and each.type.endswith(types)
        )

    def _up_in_vain(self, replace):
        stack, before = self.stacks[0], self.fake.inventory()
        was_whole = stack in self.whole
        if not self._judged(stack.start_up(replace=replace), None, "").code:
            self.whole.add(stack)
        changed = self._changed_since(before)
        self._require(not (was_whole and changed), f"replacing guards changed {changed}")

    @rule(name=st.sampled_from(list(TENANCIES)))
    def tenant_comes_or_goes(self, name):
        if ref := self.tenants.pop(name, None):
            self.fake.delete(ref)
        elif self._stands(TENANCIES[name].needs) and not self.fake.get(Ref.of(obj := TENANCIES[name].make(self.job))):
            self.tenants[name] = Ref.of(self.fake.create(obj))

    @rule(name=st.sampled_from(list(CONTROLLERS)), how=st.sampled_from(["CrashLoopBackOff", "ContainerCreating", ""]))
    def controller_dies_or_recovers(self, name, how):
        self.fake.break_pods(CONTROLLERS[name], how)

    def teardown(self):
        if self.has_failed:
            return
        for name in list(self.tenants):
            self.tenant_comes_or_goes(name)
        for controller in CONTROLLERS.values():
            self.fake.mend_pods(controller)
        # A stack that has objects in state is refused for as long as its namesake holds the cluster.
        for stack in (*self.stacks, *self.stacks):
            self._judged(stack.start_destroy(), None, "")
        for stack in self.stacks:
            self._judged(stack.start_destroy(), None, "").ok()
        self.fake.delete(*filter(self.fake.get, self.kept))
        assert not self._changed_since(self.before), "The cluster is not as it was."

    def _changed_since(self, before):
        now = self.fake.inventory()
        return sorted(str(ref) for ref in before.keys() | now.keys() if before.get(ref) != now.get(ref))

    def _stands(self, ref):
        return (obj := self.fake.get(ref)) and not is_terminating(obj)

    def _require(self, holds, breach):
        self.has_failed |= not holds
        assert holds, f"{breach}\n{self.result.text}"

    def _judged(self, run, kill, allow):
        fake, stack = self.fake, run.stack
        fake.store.writes.clear()
        theirs = {ref: fake.get(ref) for ref in (*self.theirs, *self.tenants.values())}
        served = [name for name in self.tenants if self._stands(TENANCIES[name].needs)]
        pods = {Ref.of(pod): pod for pod in fake.all(kinds.POD)}
        if kill:
            fake.kill(kill[0], lands=kill[1])
        result = self.result = run.finish()
        fake.heal()
        self._require("Traceback" not in result.text and result.code in (0, 1, KILLED), "it crashed")
        self._check_survivors(theirs, allow)
        for name in served if not allow else ():
            self._require(self._stands(TENANCIES[name].needs), f"the tenant's {name} lost {TENANCIES[name].needs}")
        if result.code == 1 and "blocker [" in result.text and (stack in self.whole or not run.operations):
            self._require(not fake.writes(), f"it was refused after writing {[str(w.ref) for w in fake.writes()]}")
        self._check_strips(pods)
        self._check_namesake(stack)
        if fake.writes() or run.operations:
            self.whole.discard(stack)
        if "claim" in self.tenants and "[namespace-kept]" in result.text:
            self.kept.add(TENANCIES["claim"].needs)
        return result

    def _check_survivors(self, theirs, allow):
        for ref, obj in theirs.items():
            if not self._stands(ref) and allow and ref in self.tenants.values() and not kinds.is_built_in(ref.kind):
                self._require(uid_of(obj) in self._backed_up(), f"{ref} is in no backup")
                self.tenants = {name: each for name, each in self.tenants.items() if each != ref}
            else:
                self._require(_apart_from_kueue(self.fake.get(ref)) == _apart_from_kueue(obj), f"{ref} was harmed")

    def _backed_up(self):
        files = self.fake.backups.rglob("*.json")
        return {uid_of(obj) for file in files for obj in json.loads(file.read_text())["items"]}

    def _check_strips(self, pods):
        for write in self.fake.store.writes:
            if write.ref.kind == kinds.POD:
                pods[write.ref] = write.after
            elif is_strip(write):
                ready = [pod for pod in pods.values() if pod and namespace_of(pod) == KUEUE.namespace and is_ready(pod)]
                self._require(not ready, f"{write.ref} was stripped while Kueue was ready")
                self._require(is_terminating(write.before), f"{write.ref} was stripped, and was not being deleted")

    def _check_namesake(self, stack):
        for write in self.fake.writes():
            if not write.before:
                self.makers[uid_of(write.after)] = stack
            maker = self.makers.get(uid_of(write.before or write.after), stack)
            is_given_up = not maker.state or write.ref in self.kept
            self._require(maker is stack or is_given_up, f"it wrote to {write.ref}, which its namesake made")


def _apart_from_kueue(obj):
    """A Kueue that starts adds its finalizer. Losing one is judged as a strip."""
    if obj and Kind.of(obj).group == objects.FLAVOR.group:
        obj = {**obj, "metadata": {**obj["metadata"], "finalizers": []}}
    return essence(obj)


@pytest.mark.parametrize("number", range(4))
def test_the_promises_hold_through_any_history(fake, fake_stack, number):
    both = fake_stack, FakeStack(fake)
    cluster, states = fake.snapshot(), [stack.snapshot() for stack in both]

    @seed(number)
    def afresh():
        fake.restore(cluster)
        shutil.rmtree(fake.backups, ignore_errors=True)
        for stack, state in zip(both, states, strict=True):
            stack.restore(state)
        return Promises(fake, both)

    # Shrinking would take minutes, and the histories are short.
    phases, checks = [Phase.generate], list(HealthCheck)
    limits = settings(max_examples=20, stateful_step_count=10, phases=phases, suppress_health_check=checks)
    run_state_machine_as_test(afresh, settings=limits)


@pytest.fixture
def history(fake, fake_stack):
    """This plays one history by hand, for those that chance meets too seldom."""
    return Promises(fake, (fake_stack,))


def _step_until(run, name):
    """Ends the run as a kill between two steps would."""
    while not any(urn.endswith(name) for _, urn in run.operations):
        assert run.step()


def test_a_volume_keeps_its_driver_after_an_up_that_ended_early(history, fake_stack):
    _step_until(fake_stack.configure(_CSI).start_up(), "csi-nfs-controller")
    history.tenant_comes_or_goes("volume")
    history.destroy(0, None, "")
    history.teardown()


def test_a_destroy_ends_right_after_a_killed_up_that_added_nfd(history, fake_stack):
    history.up(0, "old kueue", None, "")
    _step_until(fake_stack.configure(CONFIGURATIONS["gpus and csi"]).start_up(), "nfd-worker")
    history.teardown()


def test_a_renamed_reaper_leaves_the_labels_that_it_cannot_prove_are_its_own(history, fake_stack):
    history.up(0, "gpus and csi", None, "")
    fake_stack.rename("WebhookReaper::nvidia", "earlier")
    history.up(0, "gpus and csi", None, "")
    history.destroy(0, None, "")
    assert history._changed_since(history.before) == ["Node gpu-0"]


def test_a_namespace_that_a_killed_up_made_goes_with_the_last_add_on(history):
    history.up(0, "csi", None, "")
    history.up(0, "gpus and csi", (1, True), "")
    history.up(0, "nothing", None, "")
    history.teardown()
