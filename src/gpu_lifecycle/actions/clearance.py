"""What comes before every deletion: the removal check, the waivers, and the backup."""

from collections.abc import Sequence

from gpu_lifecycle.actions.backup import backup_obstacles, run_folder, write_backup
from gpu_lifecycle.actions.session import Session
from gpu_lifecycle.checks.holdings import fails_to_convert
from gpu_lifecycle.checks.removal import Assessment, Scope, assess
from gpu_lifecycle.cluster.transport import ApiError
from gpu_lifecycle.model.crds import stored_kind
from gpu_lifecycle.model.findings import Finding, apply_waivers
from gpu_lifecycle.model.objects import Obj
from gpu_lifecycle.model.ownership import CONTENT_DIGEST, install_of
from gpu_lifecycle.model.progress import wait_until

_CONVERSION_SECONDS = 60


def removal_findings(session: Session, assessment: Assessment, others: Sequence[Finding] = ()) -> list[Finding]:
    """Reads only, so a preview can call it."""
    findings = [*others, *assessment.findings]
    proceeds = not any(finding.blocks for finding in apply_waivers(findings, session.waivers))
    return findings + (backup_obstacles(session.site) if proceeds and assessment.needs_backup else [])


def clear(session: Session, scope: Scope) -> Assessment:
    """Returns only if all in `scope` may go."""
    assessment = assess(session.cluster, session.stack, scope)
    session.judge(removal_findings(session, assessment))
    if unreadable := [each.crd for each in assessment.doomed if each.error]:
        for crd in unreadable:
            stop_converting(session, crd)
        assessment = assess(session.cluster, session.stack, scope)
        session.judge(removal_findings(session, assessment))
    return assessment


def back_up(session: Session, assessment: Assessment) -> list[Obj]:
    """The contents of the doomed CRDs, saved first if any of it is users'."""
    listed = [obj for each in assessment.doomed for obj in each.contents]
    if assessment.needs_backup:
        held = [each.crd for each in assessment.doomed if each.contents]
        whole = [obj for crd in held for obj in session.cluster.contents(crd)]
        write_backup(session.site, run_folder(session.site), install_of(held[0]) if held else "objects", whole)
    return listed


def stop_converting(session: Session, crd: Obj, *, unchanged: bool = False) -> bool:
    """Only for a CRD about to be deleted. Without its digest, a later `up` applies it afresh."""
    changes = {
        "metadata": {"annotations": {CONTENT_DIGEST: None}},
        "spec": {"conversion": {"strategy": "None", "webhook": None}},
    }
    if not session.cluster.patch(crd, changes, unchanged=unchanged):
        return False
    session.log("reap", crd, "its conversion webhook, which has no backend")

    def still_failing() -> str | None:
        try:
            next(session.cluster.each(stored_kind(crd), metadata_only=True), None)
        except ApiError as error:
            if not fails_to_convert(error, stored_kind(crd)):
                raise
            return str(error)
        return None

    wait_until(f"{stored_kind(crd).name} objects to be readable", still_failing, _CONVERSION_SECONDS)
    return True
