"""The two guards that run an install's Helm hooks: one before its objects are applied, and one after.

On delete they swap roles, so that the later one runs the pre-delete hooks and the earlier one the post-delete hooks.
"""

from functools import partial
from typing import ClassVar

from pulumi import dynamic

from gpu_components.providers.base import Props, Provider, run_of
from gpu_components.providers.run import RUN
from gpu_lifecycle.cluster.session import Session, report
from gpu_lifecycle.install.hooks import HookRun, is_lasting
from gpu_lifecycle.install.registrations import await_answer, silence
from gpu_lifecycle.model.findings import Finding, Severity
from gpu_lifecycle.model.objects import Obj, Ref, is_terminating
from gpu_lifecycle.model.packing import unpack
from gpu_lifecycle.model.text import count, some
from gpu_lifecycle.plan.secrets import secret_texts
from gpu_lifecycle.teardown.assessment import Scope
from gpu_lifecycle.teardown.gate import authorize


class HooksProvider(Provider):
    """Runs the hooks of an install or upgrade when `revision` changes, and puts back those that should have lasted."""

    input_only = ("onChange", "onDelete", "action", "listed")
    goes_by_markers = True
    moment: ClassVar[str]
    delete_event: ClassVar[str]

    def first_action(self, props: Props) -> str:
        return str(props["action"])

    def _action(self, olds: Props, news: Props) -> str:
        if not olds:
            return self.first_action(news)
        return "upgrade" if olds["revision"] != news["revision"] else ""

    def check(self, olds: Props, news: Props) -> dynamic.CheckResult:
        action = self._action(olds, news)
        if hooks := tuple(map(Ref.from_json, news["listed"].get(action, ()))):
            summary = f"This run applies {count(len(hooks), f'{self.moment}-{action} hook')} of {news['install']}"
            cause, fix = f"In this order: {some(hooks, 25)}.", "Nothing. To leave one out, set `hooks: {NAME: skip}`."
            report([Finding("hooks-run", summary, cause, fix, hooks, news["install"], Severity.INFO)], ())
        return super().check(olds, news)

    def apply(self, session: Session, props: Props, olds: Props) -> Props:
        action, by_action = self._action(olds, props), unpack(props["onChange"])
        hooks = self._hooks(session, props, f"{self.moment}-{action}", by_action.get(action, []))
        hooks.run()
        lasting = {Ref.of(obj).key: obj for objects in by_action.values() for obj in objects if is_lasting(obj)}
        had = [key for key in olds.get("lasting", ()) if key in lasting]
        for ref in _missing(session, had):
            hooks.apply(lasting[ref.key])
        present = lasting.keys() - {ref.key for ref in _missing(session, sorted(lasting))}
        return {"lasting": sorted(present), "onDelete": props["onDelete"], "first": olds.get("first") or action}

    def has_drifted(self, session: Session, props: Props, olds: Props) -> bool:
        return bool(_missing(session, olds["lasting"]))

    def remove(self, session: Session, props: Props) -> None:
        if session.is_leaving(props["install"]) and (hooks := unpack(props["onDelete"])):
            self.before_delete_hooks(session, props)
            self._hooks(session, props, self.delete_event, hooks).run()

    def before_delete_hooks(self, session: Session, props: Props) -> None:
        """A hook can delete anything, so the removal checks and the backup come first."""
        authorize(session, Scope.of_install(props["install"], props["kinds"]))

    def _hooks(self, session: Session, props: Props, event: str, hooks: list[Obj]) -> HookRun:
        update = RUN.of(session).update
        secrets = secret_texts([*hooks, *(update.with_secrets if update else ())])
        return HookRun(session, props["install"], event, hooks, props["timeout"], props["mounted"], secrets)


def _missing(session: Session, keys: list[str]) -> list[Ref]:
    wanted = list(map(Ref.from_key, keys))
    live = session.cluster.lookup(wanted)
    return [ref for ref in wanted if ref not in live or is_terminating(live[ref])]


class PreHooksProvider(HooksProvider):
    """Created after the CRDs, and before all else of the chart."""

    moment, delete_event = "pre", "post-delete"

    def diff(self, _id: str, olds: Props, news: Props) -> dynamic.DiffResult:
        run_of(olds).first_actions[olds["install"]] = olds["first"] or self._action(olds, news)
        return super().diff(_id, olds, news)


class PostHooksProvider(HooksProvider):
    """Created last of its install. A webhook can get its CA from such a hook, so it is awaited only here."""

    moment, delete_event = "post", "pre-delete"
    refuses = True

    def first_action(self, props: Props) -> str:
        """After a failed first `up` the objects exist, and the post-install hooks have still to run."""
        return run_of(props).first_actions.get(props["install"], str(props["action"]))

    def apply(self, session: Session, props: Props, olds: Props) -> Props:
        outputs = super().apply(session, props, olds)
        for ref in map(Ref.from_key, props["registrations"]):
            advice = "Look at the logs of its controller and of the chart's hooks, then run again."
            await_answer(ref, "to answer", partial(silence, session.cluster, ref, None), props["timeout"], advice)
        return outputs
