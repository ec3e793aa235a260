"""When a chart's Helm hooks run, in which order, and what becomes of all that they leave."""

from functools import partial

import pytest

from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import Ref, name_of, uid_of
from gpu_lifecycle.model.releases import without_hook
from tests.decisions.charts import (
    CONTROLLER,
    FINALIZER,
    HOME,
    WIDGET,
    annotated,
    certificate_hook,
    hold,
    hook_job,
    job,
    plain,
    widgets,
)
from tests.decisions.scenes import AN_HOUR, backed_up, no_writes
from tests.fake import addons, program

EVERY_EVENT = [hook_job(f"{m}-{a}", f"{m}-{a}") for m in ("pre", "post") for a in ("install", "upgrade", "delete")]
CONFIG = annotated(WIDGET.new("config", HOME), hook="pre-install,pre-upgrade")


def chart(*hooks, tag="1.0.0", **settings):
    return {"widgets": {"manifests": [*widgets(tag), *hooks], "timeout": 60, **settings}}


def ran(result):
    return [line.rpartition("/")[2] for line in result.logged("run")]


def test_each_hook_runs_at_its_event_and_only_when_the_add_on_changes(fake, fake_stack):
    before = fake.inventory()
    installed = fake_stack.configure(chart(*EVERY_EVENT)).up().ok()
    made = [write.ref.name for write in fake.writes() if write.ref.kind in (kinds.JOB, kinds.DEPLOYMENT, kinds.CRD)]

    assert list(dict.fromkeys(made)) == ["widgets.toys.example.org", "pre-install", "widgets", "post-install"]
    assert "[hooks-run] This run applies 1 pre-install hook" in installed.stderr
    assert "[hook-skipped] The removal of widgets skips 2 delete hooks" in installed.stderr
    assert fake_stack.up().ok().stdout == ""
    assert ran(fake_stack.configure(chart(*EVERY_EVENT, timeout=61, objects=[WIDGET.new("w", HOME)])).up().ok()) == []
    assert ran(fake_stack.configure(chart(*EVERY_EVENT, tag="2.0.0")).up().ok()) == ["pre-upgrade", "post-upgrade"]
    destroyed = fake_stack.destroy().ok()
    assert (ran(destroyed), "[hook-skipped]" in destroyed.stderr) == ([], True)
    assert fake.inventory() == before


def test_weights_order_the_hooks_and_policies_remove_them(fake, fake_stack):
    hooks = [
        hook_job("a-last", "pre-install", hook_weight="10", hook_delete_policy="hook-succeeded"),
        hook_job("c-second", "pre-install", hook_weight="none", account="z"),
        hook_job("d-third", "pre-install", hook_weight="2", hook_delete_policy="hook-failed"),
        hook_job("e-first", "pre-install", hook_weight="-1"),
        annotated(kinds.SERVICE_ACCOUNT.new("z", HOME), hook="pre-install", hook_delete_policy="hook-succeeded"),
    ]
    fake_stack.configure(chart(*hooks)).up().ok()

    own = [write.ref.name for write in fake.writes() if write.ref in set(map(Ref.of, hooks)) and write.verb != "patch"]
    assert own == ["e-first", "z", "c-second", "d-third", "a-last", "a-last", "z"]
    assert sorted(map(name_of, fake.all(kinds.JOB))) == ["c-second", "d-third", "e-first"]


@pytest.mark.parametrize("onward", ["up", "destroy"])
@pytest.mark.parametrize("failing", ["pre-install", "post-install"])
def test_a_failed_hook_shows_its_log_and_the_next_run_ends_right(fake, fake_stack, failing, onward):
    before, secret = fake.inventory(), kinds.SECRET.new("db", HOME, stringData={"word": "correct-horse"})
    fake.break_pods(job(failing), "Error")
    fake.set_log(job(failing), "cannot log in with correct-horse\n\x1b[2Jgiving up")

    failed = fake_stack.configure(chart(*EVERY_EVENT, secret)).up().refused("hook-failed", "cannot log in", "giving up")

    assert "correct-horse" not in failed.text
    assert "\x1b" not in failed.text
    assert bool(fake.get(CONTROLLER)) == (failing == "post-install")
    fake.mend_pods(job(failing))
    if onward == "up":
        assert ran(fake_stack.up().ok()) == ["pre-install", "post-install"][failing == "post-install" :]
    fake_stack.destroy().ok()
    assert fake.inventory() == before


def test_a_hook_that_never_ends_is_given_up_with_the_reason(fake, fake_stack):
    fake.break_pods(job("pre-install"), "ImagePullBackOff")
    fake_stack.configure(chart(*EVERY_EVENT)).up().refused("hook-failed", "Gave up after 60 s", "ImagePullBackOff")


def test_no_hook_runs_in_a_refused_run(fake, fake_stack):
    fake.kubectl_apply([hook_job("post-install", "post-install")])
    with no_writes(fake):
        fake_stack.configure(chart(*EVERY_EVENT)).up().refused("foreign-owner", "Job widgets/post-install")


def test_delete_hooks_run_on_request_after_the_checks_and_the_backup(fake, fake_stack):
    before = fake.inventory()
    account = annotated(kinds.SERVICE_ACCOUNT.new("cleaner", HOME), hook="pre-delete")
    hooks = {"*": "skip", "p*-delete": "run", "cleaner": "run", "tpyo": "run"}
    installed = fake_stack.configure(chart(*EVERY_EVENT, account, hooks=hooks)).up().ok()
    assert (ran(installed), "No hook of widgets has the name `tpyo`" in installed.stderr) == ([], True)
    theirs, start = Ref.of(fake.create(WIDGET.new("theirs", "default"))), len(fake.writes())
    with no_writes(fake):
        fake_stack.destroy().refused("user-objects-at-risk")
    fake.break_pods(job("pre-delete"), "Error")

    fake_stack.destroy(allow="user-objects-at-risk").refused("hook-failed")
    assert theirs in backed_up(fake)
    assert fake.get(theirs)
    fake_stack.destroy(allow="user-objects-at-risk,hook-failed:widgets").ok()

    steps = [write.ref for write in fake.writes()[start:]]
    order = [Ref.of(account), job("pre-delete"), theirs, CONTROLLER, job("post-delete")]
    assert sorted(order, key=steps.index) == order
    assert fake.inventory() == before


def test_a_resource_that_comes_as_a_hook_lasts_through_upgrades_and_is_put_back(fake, fake_stack):
    before = fake.inventory()
    fake_stack.configure(chart(CONFIG, *EVERY_EVENT)).up().ok()
    first = uid_of(fake.get(Ref.of(CONFIG)))
    fake_stack.configure(chart(CONFIG, *EVERY_EVENT, tag="2.0.0")).up().ok()
    assert uid_of(fake.get(Ref.of(CONFIG))) == first

    fake.delete(Ref.of(CONFIG))
    assert ran(fake_stack.up().ok()) == []

    assert fake.get(Ref.of(CONFIG))
    fake_stack.destroy().ok()
    assert fake.inventory() == before


def test_a_secret_that_a_hook_made_goes_and_one_that_it_found_stays(fake, fake_stack):
    before = fake.inventory()
    fake_stack.configure(chart(*certificate_hook())).up().ok()
    assert fake.get(kinds.SECRET.named("serving", HOME))
    fake_stack.destroy().ok()
    assert fake.inventory() == before

    fake.kubectl_apply([kinds.SECRET.new("serving", HOME)])
    before = fake.inventory()
    fake_stack.up().ok()
    fake_stack.destroy().ok()
    assert fake.inventory() == before


@pytest.mark.parametrize("lands", [False, True])
def test_a_kill_at_any_write_of_the_hooks_leaves_nothing_after_a_destroy(fake, fake_stack, lands):
    before = fake.inventory()
    fake_stack.configure(chart(*certificate_hook(), CONFIG))
    start = fake.snapshot(), fake_stack.snapshot()
    fake_stack.up().ok()
    writes = [write.ref for write in fake.writes()]
    for number in range(4, writes.index(CONTROLLER)):
        for onward in ([], [fake_stack.up]):
            fake.restore(start[0])
            fake_stack.restore(start[1])
            fake.kill(number, lands=lands)
            assert fake_stack.up().code
            fake.heal()
            for run in (*onward, fake_stack.destroy):
                run().ok()
            assert fake.inventory() == before, (number, onward)


def test_a_kill_at_any_write_of_a_destroy_is_followed_by_a_whole_install_or_by_none(fake, fake_stack):
    before = fake.inventory()
    fake_stack.configure(chart(*certificate_hook(), CONFIG, *EVERY_EVENT[2::3], hooks={"*-delete": "run"})).up().ok()
    installed = {ref for ref in fake.inventory() if ref.kind not in (kinds.POD, kinds.JOB)}
    hold(fake, CONFIG, FINALIZER)
    fake.break_pods(CONTROLLER)
    start, earlier = (fake.snapshot(), fake_stack.snapshot()), len(fake.writes())
    fake_stack.destroy().ok()
    for number in range(1, len(fake.writes()) - earlier):
        fake.restore(start[0])
        fake_stack.restore(start[1])
        fake.kill(number, lands=True)
        assert fake_stack.destroy().code
        fake.heal()
        killed = fake.snapshot(), fake_stack.snapshot()
        fake_stack.destroy().ok()
        assert fake.inventory() == before, number
        fake.restore(killed[0])
        fake_stack.restore(killed[1])
        fake.mend_pods(CONTROLLER)
        if fake.get(Ref.of(CONFIG)):
            hold(fake, CONFIG)
        fake_stack.up().ok()
        assert installed <= fake.inventory().keys(), number


def test_doctor_takes_our_hooks_for_no_helm_releases(fake, fake_stack):
    fake_stack.configure(chart(*certificate_hook(), CONFIG, *EVERY_EVENT)).up().ok()
    fake.clock.sleep(AN_HOUR)
    assert fake.cli("doctor", "--output", "json").ok().json["findings"] == []


def test_adoption_runs_no_hook_and_takes_what_hooks_left(fake, fake_stack):
    before = fake.inventory()
    fake.helm_install(widgets(), "widgets", HOME, hooks=[CONFIG])
    fake.create(CONFIG, manager="helm")

    assert ran(fake_stack.configure(chart(CONFIG, *EVERY_EVENT, adopt=True)).up().ok()) == []

    upgraded = fake_stack.configure(chart(CONFIG, *EVERY_EVENT, adopt=True, tag="2.0.0")).up().ok()
    assert ran(upgraded) == ["pre-upgrade", "post-upgrade"]
    fake_stack.destroy().ok()
    assert {ref.namespace or ref.name for ref in fake.inventory().keys() - before.keys()} == {HOME}
    assert not fake.all(WIDGET)


def test_a_built_in_add_on_runs_a_hook_only_if_told_to(fake, fake_stack):
    hook = hook_job("migrate", "post-install")
    del hook["metadata"]["namespace"]
    manifests = [*addons.kueue(), hook, annotated(kinds.SERVICE_ACCOUNT.new("helper"), hook="post-install")]
    before = fake.inventory()
    fake_stack.configure({"kueue": manifests}).up().refused("unknown-hook", "`hooks`")

    assert ran(fake_stack.configure({"kueue": {"manifests": manifests, "hooks": {"migrate": "run"}}}).up().ok())

    assert fake.get(kinds.SERVICE_ACCOUNT.named("helper", "kueue-system"))
    fake_stack.destroy().ok()
    assert fake.inventory() == before


def lasting_secret(text="first-password", **more):
    return annotated(kinds.SECRET.new("db", HOME, stringData={"k": text}), hook="pre-install,pre-upgrade", **more)


def test_a_secret_that_a_hook_waited_for_stays_its_users(fake, fake_stack):
    *account, hook = certificate_hook("db-login")
    fake.break_pods(Ref.of(hook), "ContainerCreating")
    fake_stack.configure(chart(*account, hook)).up().refused("hook-failed")
    theirs = fake.create(kinds.SECRET.new("db-login", HOME))
    fake.mend_pods(Ref.of(hook))
    fake_stack.up().ok()
    fake_stack.destroy().ok()
    assert fake.get(Ref.of(theirs)) == theirs


def test_skipping_hooks_keeps_what_they_left_and_unskipping_runs_them(fake, fake_stack):
    before, hooks = fake.inventory(), (lasting_secret(), CONFIG, *EVERY_EVENT)
    fake_stack.configure(chart(*hooks)).up().ok()
    left = [uid_of(fake.get(Ref.of(obj))) for obj in hooks[:2]]

    assert ran(fake_stack.configure(chart(*hooks, tag="2.0.0", hooks={"*": "skip"})).up().ok()) == []
    assert ran(fake_stack.configure(chart(*hooks, tag="2.0.0")).up().ok()) == ["pre-upgrade", "post-upgrade"]

    assert [uid_of(fake.get(Ref.of(obj))) for obj in hooks[:2]] == left
    fake_stack.destroy().ok()
    assert fake.inventory() == before


def test_an_object_that_becomes_a_hook_stays(fake, fake_stack):
    fake_stack.configure(chart(without_hook(lasting_secret()))).up().ok()
    uid = uid_of(fake.get(Ref.of(lasting_secret())))
    fake_stack.configure(chart(lasting_secret(), tag="2.0.0")).up().ok()
    assert fake_stack.up().ok().stdout == ""
    assert uid_of(fake.get(Ref.of(lasting_secret()))) == uid


def test_a_hook_cannot_have_the_name_of_another_add_ons_object(fake_stack):
    other = {"a": [*plain("a"), without_hook(lasting_secret())]}
    fake_stack.configure(other | chart(lasting_secret())).up().fails(
        "Secret widgets/db is a hook of widgets, and a has"
    )


def test_adoption_takes_no_hook_that_the_release_does_not_list(fake, fake_stack):
    fake.helm_install(widgets(), "widgets", HOME)
    fake.create(CONFIG, manager="helm")
    with no_writes(fake):
        fake_stack.configure(chart(CONFIG, adopt=True)).up().refused("foreign-owner", "Widget widgets/config")


def test_an_up_after_a_failed_destroy_runs_no_hook(fake, fake_stack):
    own = WIDGET.new("own", HOME)
    fake_stack.configure(chart(*EVERY_EVENT, objects=[own])).up().ok()
    hold(fake, own, FINALIZER)
    fake_stack.destroy().fails("is held by")
    hold(fake, own)
    assert ran(fake_stack.up().ok()) == []


def test_going_back_after_a_failed_hook_sets_back_what_the_others_changed(fake, fake_stack):
    def version(tag):
        return chart({**CONFIG, "spec": {"tag": tag}}, *EVERY_EVENT, tag=tag)

    fake_stack.configure(version("1.0.0")).up().ok()
    fake.break_pods(job("pre-upgrade"), "Error")
    fake_stack.configure(version("2.0.0")).up().refused("hook-failed")
    fake_stack.configure(version("1.0.0")).up().ok()
    assert fake.get(Ref.of(CONFIG))["spec"] == {"tag": "1.0.0"}


def test_hooks_run_again_for_a_secret_or_a_ca_that_is_lost(fake, fake_stack):
    *others, webhook = widgets()
    webhook["webhooks"][0] |= {"failurePolicy": "Ignore", "clientConfig": {"url": "https://widgets.invalid"}}
    manifests = [*others, webhook, *certificate_hook(), hook_job("patch", "post-install,post-upgrade")]
    fake_stack.configure({"widgets": manifests}).up().ok()

    for lost, hook in ((kinds.SECRET.named("serving", HOME), "certs"), (Ref.of(webhook), "patch")):
        assert fake_stack.up().ok().stdout == ""
        fake.delete(lost)
        assert (ran(fake_stack.up().ok()), bool(fake.get(lost))) == ([hook], True)


def test_a_targeted_destroy_names_the_delete_hooks_that_it_leaves_out(fake_stack):
    fake_stack.configure(chart(*EVERY_EVENT, hooks={"p*-delete": "run"})).up().ok()
    done = fake_stack.destroy(target=["ResidueCheck::widgets"]).ok()
    assert (ran(done), done.stderr.count("warning [hook-skipped]")) == ([], 2)


@pytest.mark.parametrize("value", ["alpha-hunter2", "s3cr3t"])
def test_a_log_shows_no_secure_value(fake, fake_stack, monkeypatch, value):
    monkeypatch.setattr(program, "GpuPlatform", partial(program.GpuPlatform, secrets=[value]))
    fake.break_pods(job("pre-install"), "Error")
    fake.set_log(job("pre-install"), f"the server refused {value}")
    failed = fake_stack.configure(chart(*EVERY_EVENT, lasting_secret(f"host=db login={value}"))).up()
    assert value not in failed.refused("hook-failed", "the server refused").text


def test_an_event_counts_in_any_case_and_an_unknown_one_is_named(fake_stack):
    done = fake_stack.configure(chart(hook_job("a", "Pre-Install"), hook_job("b", "preinstall"))).up().ok()
    assert (ran(done), "with an event that Helm does not know\n  - Job widgets/b" in done.stderr) == (["a"], True)
