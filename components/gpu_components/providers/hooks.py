"""The two guards that run an install's Helm hooks: one before its objects are applied, and one after.

On delete they swap roles, so that the later one runs the pre-delete hooks and the earlier one the post-delete hooks.
"""

from dataclasses import replace
from functools import partial
from typing import ClassVar

from pulumi import dynamic

from gpu_components.providers.base import Props, Provider, run_of
from gpu_components.providers.run import RUN
from gpu_lifecycle.cluster.session import Session, report
from gpu_lifecycle.install import lease
from gpu_lifecycle.install.hooks import HookRun
from gpu_lifecycle.install.registrations import await_answer, lacks_ca, silence
from gpu_lifecycle.model.findings import Finding, Severity
from gpu_lifecycle.model.objects import Obj, Ref, annotations_of, is_terminating, refs, uid_of
from gpu_lifecycle.model.ownership import CONTENT_DIGEST
from gpu_lifecycle.model.packing import unpack
from gpu_lifecycle.model.text import count, some
from gpu_lifecycle.plan.hooks import is_lasting, skipped_hooks
from gpu_lifecycle.teardown.assessment import Scope
from gpu_lifecycle.teardown.gate import authorize


class HooksProvider(Provider):
    """Runs the hooks of an install or upgrade when `revision` changes, and restores what they should have left.

    It stores the digest of each hook that lasts, and for each Secret or ConfigMap that a Job made, on which action.
    """

    input_only = ("onChange", "onDelete", "secrets", "action", "listed")
    goes_by_markers = True
    moment: ClassVar[str]
    delete_event: ClassVar[str]

    def check(self, olds: Props, news: Props) -> dynamic.CheckResult:
        action = _planned_action(olds, news)
        if hooks := tuple(map(Ref.from_json, news["listed"].get(action, ()))):
            summary = f"This run applies {count(len(hooks), f'{self.moment}-{action} hook')} of {news['install']}"
            cause, fix = f"In this order: {some(hooks, 25)}.", "Nothing. To leave one out, set `hooks: {NAME: skip}`."
            report([Finding("hooks-run", summary, cause, fix, hooks, news["install"], Severity.INFO)], ())
        return super().check(olds, news)

    def run(self, session: Session, props: Props, olds: Props, action: str) -> Props:
        by_action, products = unpack(props["onChange"]), dict(olds.get("products", {}))
        hooks = _hooks(session, props, self.moment, [])

        def run(name: str) -> None:
            made = replace(hooks, event=f"{self.moment}-{name}", hooks=by_action.get(name, [])).run()
            products.update(dict.fromkeys((ref.key for ref in made), name))

        run(action)
        for name in sorted({products.pop(key) for key in _lost_products(session, products)} - {action}):
            run(name)
        lasting = {Ref.of(obj).key: obj for objects in by_action.values() for obj in objects if is_lasting(obj)}
        for key in lasting.keys() & _altered(session, olds.get("lasting", {})):
            hooks.apply(lasting[key])
        stored = {key: props[key] for key in ("onDelete", "secrets")}
        return {**stored, "lasting": _digests(session, list(lasting)), "products": products}

    def has_drifted(self, session: Session, props: Props, olds: Props) -> bool:
        return bool(_altered(session, olds["lasting"]) or _lost_products(session, olds["products"]))

    def remove(self, session: Session, props: Props) -> None:
        install, hooks = props["install"], unpack(props["onDelete"])
        if hooks and session.is_leaving(install):
            # A hook can delete anything, so the removal checks and the backup come first.
            authorize(session, Scope.of_install(install, props["kinds"]))
            _hooks(session, props, self.delete_event, hooks).run()
        elif RUN.is_partial:
            why, fix = (
                "A run with --target or --exclude does not run delete hooks.",
                "To run them, remove the add-on in a run without those options.",
            )
            session.judge(
                replace(each, cause=why, fix=fix, severity=Severity.WARNING)
                for each in skipped_hooks(install, refs(hooks))
            )


def _planned_action(olds: Props, news: Props) -> str:
    if olds:
        return "upgrade" if olds["revision"] != news["revision"] else ""
    update = run_of(news).update
    return "" if update and update.is_takeover and news["action"] == "upgrade" else str(news["action"])


def _hooks(session: Session, props: Props, event: str, hooks: list[Obj]) -> HookRun:
    secrets = unpack(props["secrets"])
    return HookRun(session, props["install"], event, hooks, props["timeout"], props["mounted"], secrets)


def _digests(session: Session, keys: list[str]) -> dict[str, str]:
    live = session.cluster.lookup(map(Ref.from_key, keys)).items()
    return {ref.key: annotations_of(obj).get(CONTENT_DIGEST, "") for ref, obj in live if not is_terminating(obj)}


def _altered(session: Session, stored: Props) -> set[str]:
    """Return the lasting hooks that are gone, or that a run which then failed has changed."""
    live = _digests(session, list(stored))
    return {key for key, digest in stored.items() if live.get(key) != digest}


def _lost_products(session: Session, products: Props) -> list[str]:
    return sorted(products.keys() - _digests(session, list(products)).keys())


class PreHooksProvider(HooksProvider):
    """Created after the CRDs, and before all else of the chart."""

    moment, delete_event = "pre", "post-delete"

    def apply(self, session: Session, props: Props, olds: Props) -> Props:
        action, install = _planned_action(olds, props), props["install"]
        outputs = self.run(session, props, olds, action)
        if action and lease.owed_hooks(session, install) != "install":
            lease.owe_hooks(session, install, action)
        return outputs


class PostHooksProvider(HooksProvider):
    """Created last of its install. A webhook can get its CA from such a hook, so it is awaited only here."""

    moment, delete_event = "post", "pre-delete"
    refuses = True

    def apply(self, session: Session, props: Props, olds: Props) -> Props:
        """A destroy deletes this first, so its creation alone does not say that hooks are due."""
        install, registrations = props["install"], list(map(Ref.from_key, props["registrations"]))
        action = lease.owed_hooks(session, install) or (props["action"] if props["action"] == "install" else "")
        if not action and _needs_cas(session, props, olds):
            action = "upgrade" if props["listed"]["upgrade"] else "install"
        outputs = self.run(session, props, olds, action)
        lease.owe_hooks(session, install, "")
        for ref in registrations:
            advice = "Look at the logs of its controller and of the chart's hooks, then run again."
            await_answer(ref, "to answer", partial(silence, session.cluster, ref, None), props["timeout"], advice)
        return {**outputs, "registered": sorted(map(uid_of, session.cluster.lookup(registrations).values()))}

    def has_drifted(self, session: Session, props: Props, olds: Props) -> bool:
        is_due = lease.owed_hooks(session, props["install"]) or _needs_cas(session, props, olds)
        return bool(is_due) or super().has_drifted(session, props, olds)


def _needs_cas(session: Session, props: Props, olds: Props) -> bool:
    """Tell whether a webhook has been made anew since the hooks ran, and so lacks the CA that they gave it."""
    live = filter(None, (session.cluster.get(Ref.from_key(key)) for key in props["registrations"]))
    return any(uid_of(obj) not in olds.get("registered", ()) and lacks_ca(obj) for obj in live)
