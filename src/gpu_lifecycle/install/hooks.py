"""Running a chart's hooks of one event, as Helm does: one by one, each Job to its end, and then the delete policies."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from gpu_lifecycle.cluster.session import Session
from gpu_lifecycle.cluster.transport import ApiError
from gpu_lifecycle.install.apply import apply_own
from gpu_lifecycle.install.dry_runs import refusal_of
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.errors import DeadlineError, Refused, Unreadable
from gpu_lifecycle.model.findings import Finding
from gpu_lifecycle.model.objects import Kind, Obj, Ref, condition, dig, holds, is_owned_by, namespace_of, refs, uid_of
from gpu_lifecycle.model.ownership import marked
from gpu_lifecycle.model.progress import announce, wait_until
from gpu_lifecycle.model.redaction import scrub
from gpu_lifecycle.model.releases import is_kept_data
from gpu_lifecycle.model.text import some
from gpu_lifecycle.model.values import leaves
from gpu_lifecycle.model.workloads import container_statuses, containers, hopeless_reasons, pod_spec
from gpu_lifecycle.plan.hooks import RUNNABLE, delete_policies
from gpu_lifecycle.plan.secrets import Secrets
from gpu_lifecycle.teardown.inventory import own_live
from gpu_lifecycle.teardown.liveness import Liveness
from gpu_lifecycle.teardown.products import note_hook_products, with_expectations
from gpu_lifecycle.teardown.resources import remove_own, remove_resource

_LOG_LINES = 40
_NAME = re.compile(r"\b[a-z0-9][a-z0-9.-]{1,62}\b")
_MOST_NAMES = 3000  # They go in an annotation, which Kubernetes limits in size.


@dataclass(frozen=True)
class HookRun:
    """The hooks of one install and event, in their order."""

    session: Session
    install: str
    event: str
    hooks: Sequence[Obj]
    timeout: float
    mounted: Collection[str] = ()  # The names of the Secrets and ConfigMaps that the install's pods read.
    secrets: Collection[str] = ()  # Values that no log may show.

    def run(self) -> list[Ref]:
        """Return the Secrets and ConfigMaps that the Jobs have made."""
        done: list[Obj] = []
        made: list[Ref] = []
        try:
            for hook in self.hooks:
                if failure := self._start(hook, made):
                    self._remove([hook], "hook-failed")
                    self.session.judge([failure])
                else:
                    done.append(hook)
        except Refused:
            self._remove(reversed(done), "hook-succeeded")
            raise
        self._remove(reversed(done), "hook-succeeded")
        return made

    def apply(self, hook: Obj) -> None:
        apply_own(self.session, marked(hook, self.session.stack, self.install), self.timeout, force=True)

    @property
    def _named(self) -> set[str]:
        """The names that the pods read, and all words of the hooks' scripts and commands."""
        sources = [
            [obj.get("data"), pod_spec(obj)] for obj in self.hooks if Kind.of(obj) in (kinds.CONFIG_MAP, *RUNNABLE)
        ]
        text = " ".join(str(value) for _, value in leaves(sources))
        return {*self.mounted, *_NAME.findall(Secrets(self.secrets).redact(text))[:_MOST_NAMES]}

    def _start(self, hook: Obj, made: list[Ref]) -> Finding | None:
        if Kind.of(hook) not in RUNNABLE:
            self._remove([] if self._is_updated_in_place(hook) else [hook], "before-hook-creation")
            self.apply(hook)
            return None
        made += self._end_earlier_run(Ref.of(hook))
        self.apply(with_expectations(self.session, hook, self._named))
        announce("run", hook, f"a {self.event} hook of {self.install}")
        try:
            wait_until(f"the hook {Ref.of(hook)} to finish", lambda: self._progress(hook), self.timeout)
            why = _failure(self.session.cluster.get(Ref.of(hook)))
        except DeadlineError as error:
            why = str(error)
        made += note_hook_products(self.session, self.install, Ref.of(hook))
        return self._finding(hook, why) if why else None

    def _is_updated_in_place(self, hook: Obj) -> bool:
        """Deleting a custom resource stops all that runs for it, and a Secret can hold the only copy of a password."""
        if Kind.of(hook) in (kinds.SECRET, kinds.CONFIG_MAP):
            live = self.session.cluster.get(Ref.of(hook)) or hook
            return not live.get("immutable") and hook.get("type", "Opaque") == live.get("type", "Opaque")
        return not kinds.is_built_in(Kind.of(hook))

    def _end_earlier_run(self, ref: Ref) -> list[Ref]:
        """Whatever its policy, a Job of a failed or killed run must make way, or no later run could succeed."""
        made = []
        if earlier := own_live(self.session.cluster, self.session.stack, ref):
            made = note_hook_products(self.session, self.install, ref)
            remove_own(self.session, [ref], self.timeout, "the hook runs again")
            liveness = Liveness(self.session.cluster)
            goal = f"the earlier pods of {ref} to terminate"
            wait_until(goal, lambda: some(refs(filter(liveness.may_still_run, self._pods(earlier)))), self.timeout)
        return made

    def _remove(self, hooks: Iterable[Obj], policy: str) -> None:
        for hook in (hook for hook in hooks if policy in delete_policies(hook) and not is_kept_data(hook)):
            if kinds.is_built_in(Kind.of(hook)):
                remove_own(self.session, [Ref.of(hook)], self.timeout)
            else:
                remove_resource(self.session, Ref.of(hook), self.timeout)

    def _pods(self, live: Obj) -> list[Obj]:
        listed = self.session.cluster.each(kinds.POD, namespace_of(live))
        return [pod for pod in listed if uid_of(pod) == uid_of(live) or is_owned_by(pod, live)]

    def _progress(self, hook: Obj) -> str:
        live = self.session.cluster.get(Ref.of(hook))
        if not live or _failure(live) or holds(live, "Complete") or dig(live, "status", "phase") == "Succeeded":
            return ""
        if pods := self._pods(live):
            return some(hopeless_reasons(pods)) or f"its pod is {dig(pods[-1], 'status', 'phase', default='Pending')}"
        with suppress(ApiError):
            return refusal_of(self.session.cluster, live) or "it has no pod yet"
        return "it has no pod yet"

    def _finding(self, hook: Obj, why: str) -> Finding:
        live = self.session.cluster.get(Ref.of(hook))
        pod = max(self._pods(live) if live else (), key=lambda pod: pod["metadata"]["creationTimestamp"], default=None)
        return Finding(
            "hook-failed",
            f"The {self.event} hook {Ref.of(hook)} of {self.install} has failed",
            cause=scrub("\n    ".join([why, *(self._log(pod) if pod else ())]), self.secrets),
            fix="Fix the cause and run again, which reruns the hook. Or skip it with `hooks: {NAME: skip}` on the "
            "add-on.",
            objects=(Ref.of(hook),),
            addon=self.install,
        )

    def _log(self, pod: Obj) -> Iterator[str]:
        """Show the container that failed, which can be an init container. One that was restarted shows its last try."""
        statuses = {status["name"]: status for status in container_statuses(pod)}
        for name in (container["name"] for container in containers(pod)):
            status = statuses.get(name, {})
            if dig(status, "state", "terminated", "exitCode") == 0:
                continue
            is_between_tries = bool(status.get("restartCount") and dig(status, "state", "waiting"))
            try:
                text = self.session.cluster.log(Ref.of(pod), name, _LOG_LINES, previous=is_between_tries)
                yield from (
                    f"The log of {name} in {Ref.of(pod)} ends with:",
                    *(f"| {line}" for line in text.splitlines()),
                )
            except Unreadable as error:
                yield str(error)


def _failure(live: Obj | None) -> str:
    if live is None:
        return "It was deleted before it finished."
    if holds(live, "Failed"):
        failed = condition(live, "Failed")
        return f"Kubernetes says: {failed.get('message') or failed.get('reason')}"
    return "Its pod has failed." if dig(live, "status", "phase") == "Failed" else ""
