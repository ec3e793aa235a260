"""Helm releases that are locked or half removed, and hooks that never end."""

from collections.abc import Iterator

from gpu_lifecycle.catalog import CATALOG, releasing
from gpu_lifecycle.cluster.client import Cluster
from gpu_lifecycle.doctor.diagnosis import Diagnosis
from gpu_lifecycle.doctor.problems import UNKNOWN_SOFTWARE, Action, Problem, Remedy
from gpu_lifecycle.doctor.releases import manifest_of, summary_of
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.errors import Unreadable
from gpu_lifecycle.model.findings import Finding, Severity
from gpu_lifecycle.model.objects import (
    Obj,
    Ref,
    dig,
    holds,
    is_terminating,
    name_of,
    namespace_of,
    owners_of,
    refs,
    uid_of,
)
from gpu_lifecycle.model.redaction import scrub
from gpu_lifecycle.model.releases import Release, hook_events, last_written, release_of, status_of
from gpu_lifecycle.model.text import some
from gpu_lifecycle.model.workloads import has_ended, hopeless_reasons

_DELETE_EVENTS = {"pre-delete", "post-delete"}
_RUNNING = ("Job", "Pod")


def releases_and_hooks(diagnosis: Diagnosis) -> Iterator[Problem]:
    namespaces = {namespace_of(job) for job in diagnosis.notable_of(kinds.JOB) if hook_events(job)}
    jobs = [
        job for name in sorted(namespaces) for job in diagnosis.snapshot.each(kinds.JOB, name) if _is_open_hook(job)
    ]
    stuck = {uid_of(job): why for job in jobs if (why := _why_stuck(diagnosis, job))}
    histories = diagnosis.histories()
    for release, records in histories.items():
        status = status_of(records[-1])
        is_unsettled = status.startswith("pending-") or status in ("uninstalling", "failed")
        if not is_unsettled or release.namespace in diagnosis.dying_namespaces:
            continue
        try:
            summary = summary_of(diagnosis.snapshot, records[-1])
            names = {(summary["namespace"], hook["name"]) for hook in summary["hooks"] if hook["kind"] == "Job"}
            own = [job for job in jobs if (namespace_of(job), name_of(job)) in names]
            if status == "failed":
                yield _failed(diagnosis, release, records[-1], summary)
            else:
                yield _unsettled(diagnosis, release, records, own, stuck)
                jobs = [job for job in jobs if job not in own]
        except Unreadable:
            jobs = []  # Any of them may be this release's.
    for job in jobs:
        if uid_of(job) in stuck:
            yield _lone_hook(job, stuck[uid_of(job)])


def _is_open_hook(job: Obj) -> bool:
    is_lifecycle = any(event.startswith(("pre-", "post-")) for event in hook_events(job))
    return is_lifecycle and not holds(job, "Complete") and not is_terminating(job)


def _why_stuck(diagnosis: Diagnosis, job: Obj) -> str:
    """An install or upgrade hook that runs may be a long migration, so time alone never condemns it."""
    if holds(job, "Failed") or dig(job, "spec", "suspend"):
        return ""
    pods = [
        pod
        for pod in diagnosis.snapshot.each(kinds.POD, namespace_of(job))
        if any(owner["uid"] == uid_of(job) for owner in owners_of(pod)) and not has_ended(pod)
    ]
    is_for_delete, is_overdue = (
        hook_events(job) <= _DELETE_EVENTS,
        diagnosis.is_overdue(job["metadata"]["creationTimestamp"]),
    )
    reasons = hopeless_reasons(pods)
    # One that has run may be refusing the uninstall on purpose, or saving what it is about to delete.
    has_run = "CrashLoopBackOff" in reasons or (pods and not reasons) or dig(job, "status", "failed")
    if "pre-delete" in hook_events(job) and has_run:
        return ""
    if reasons and (is_for_delete or is_overdue):
        return f"its pod is in {reasons[0]}"
    if is_overdue and not pods:
        return "it has no running pod"
    return "it has run for too long" if is_overdue and is_for_delete else ""


def _job_removal(job: Obj, why: str) -> Remedy:
    return Remedy(Action.DELETE, job, f"a hook that will not finish, because {why}", frozenset({namespace_of(job)}))


def _lone_hook(job: Obj, why: str) -> Problem:
    finding = Finding(
        "stuck-hook",
        f"The {', '.join(sorted(hook_events(job)))} hook {name_of(job)} never finishes",
        cause=f"No release waits for it any more, and {why}.",
        fix="Delete the Job. The hook's work will not have been done.",
        objects=(Ref.of(job),),
    )
    problem = Problem(finding, (f"{Ref.of(job)} does not finish", why), (_job_removal(job, why),))
    is_known = any(entry.has_hook(job) for entry in CATALOG.values())
    return problem if is_known else problem.if_named(f"job/{namespace_of(job)}/{name_of(job)}", UNKNOWN_SOFTWARE)


def _failed(diagnosis: Diagnosis, release: Release, record: Obj, summary: Obj) -> Problem:
    crds = [ref for ref in manifest_of(diagnosis.snapshot, record) if ref.kind == kinds.CRD]
    missing = [ref for ref in crds if not diagnosis.snapshot.get(ref)]
    chain = (f"it refers to {some(missing, 3)}, which the cluster lacks",) if missing else ()
    finding = Finding(
        "failed-release",
        f"The last operation on {release} failed",
        cause=scrub(summary["description"]) or "Helm recorded no reason.",
        fix="Fix the cause and upgrade again. Do not roll back: that deletes the CRDs that the older revision lacks.",
        objects=(Ref.of(record), *missing),
        severity=Severity.WARNING,
    )
    return Problem(finding, chain, namespaces=frozenset({release.namespace}))


def _unsettled(
    diagnosis: Diagnosis, release: Release, records: list[Obj], hooks: list[Obj], stuck: dict[str, str]
) -> Problem:
    record, here = records[-1], frozenset({release.namespace})
    status, hung = status_of(record), [job for job in hooks if uid_of(job) in stuck]
    chain = [f"{release} is {status}", *(f"it waits on {Ref.of(job)}, and {stuck[uid_of(job)]}" for job in hung)]
    if writer := _live_writer(diagnosis, release, record, [job for job in hooks if job not in hung], hung):
        fix = "Wait. If you know that no Helm process is working on it, lower `--stuck-after`."
        finding = Finding(
            "release-in-progress", f"{release} is {status}", writer, fix, refs([record]), "", Severity.WARNING
        )
        return Problem(finding, namespaces=here)
    steps, about = [_job_removal(job, stuck[uid_of(job)]) for job in hung], summary_of(diagnosis.snapshot, record)
    unknown = "" if releasing(release.name, dig(about, "chart", "name", default="")) else UNKNOWN_SOFTWARE
    doubt = unknown if hung else ""
    if status != "uninstalling":
        cause = (
            "Helm refuses every other operation while a revision is pending, and the Helm process that started it is "
            "gone."
        )
        fix = "Mark the revision as failed, which changes no object. Then upgrade again."
        steps.append(Remedy(Action.UNLOCK, record, f"mark this {status} revision as failed", here))
    elif adopted := _adopted(diagnosis, Release(about["namespace"], release.name), record):
        cause = f"{some(adopted, 3)} now has another owner, but `helm uninstall` would still delete it."
        fix = "Delete the release's records, and leave its objects. Never run `helm uninstall` on it."
        steps += [Remedy(Action.DELETE, each, "the release's objects were adopted", here) for each in records]
    else:
        cause = "The uninstall stopped halfway, and nothing will resume it."
        fix, doubt = "Finish the uninstall without hooks.", unknown
        steps.append(Remedy(Action.UNINSTALL, record, f"remove what is left of {release}, without hooks", here))
    summary = f"{release} is stuck {status}" + (f" on the hook {some(map(name_of, hung))}" if hung else "")
    finding = Finding("stuck-hook" if hung else "stuck-release", summary, cause, fix, refs([record, *hung]))
    chain += [] if hung else [f"its record was last written {diagnosis.age(last_written(record)):.0f} s ago"]
    problem = Problem(finding, tuple(chain), tuple(steps), namespaces=here)
    doubt = (_refusal(about, hooks, hung) if status == "uninstalling" else "") or doubt
    return problem.if_named(f"release/{release.namespace}/{release.name}", doubt) if doubt else problem


def _refusal(about: Obj, jobs: list[Obj], hung: list[Obj]) -> str:
    """Helm deletes a failed hook where the chart says so, and then only the record tells that it did not succeed."""
    guards = [hook for hook in about["hooks"] if "pre-delete" in (hook["events"] or ()) and hook["kind"] in _RUNNING]
    failed = {name_of(job) for job in jobs if holds(job, "Failed")}
    # Helm runs hooks one by one, so a hook that cannot start shows that none before it has refused.
    refused = [g["name"] for g in guards if g["name"] in failed or not (hung or g.get("phase") == "Succeeded")]
    return f"The hook {some(refused)} did not succeed, and may have refused on purpose" if refused else ""


def _live_writer(diagnosis: Diagnosis, release: Release, record: Obj, hooks: list[Obj], hung: list[Obj]) -> str:
    """Helm holds no lock that would die with it, so this goes by signs."""
    if running := [job for job in hooks if not holds(job, "Failed")]:
        return f"Its hook {some(map(name_of, running))} is still running."
    for entry in CATALOG.values():
        if entry.controller.install_lease and release.name in entry.controller.runtime_releases:
            lease = diagnosis.snapshot.get(kinds.LEASE.named(entry.controller.install_lease, release.namespace))
            if lease and diagnosis.is_held(lease):
                return f"{entry.name}'s controller holds {Ref.of(lease)}, as it does while it installs."
    if hung or diagnosis.is_overdue(last_written(record)):
        return ""
    return f"Its record was written {diagnosis.age(last_written(record)):.0f} s ago, so Helm may still be running."


def _adopted(diagnosis: Diagnosis, release: Release, record: Obj) -> list[Ref]:
    """The objects that the release names, and that exist without its mark."""
    named = manifest_of(diagnosis.snapshot, record)

    def taken(cluster: Cluster) -> list[dict[str, str]]:
        served = cluster.rediscover()
        places = [
            ref.kind.named(ref.name, (ref.namespace or release.namespace) if served[ref.kind][0].namespaced else "")
            for ref in named
            if ref.kind in served
        ]
        return [ref.to_json() for ref, obj in cluster.lookup(places).items() if release_of(obj) != release]

    question = f"releases/{namespace_of(record)}/{name_of(record)}.adopted"
    return sorted(map(Ref.from_json, diagnosis.snapshot.ask(question, taken)))
