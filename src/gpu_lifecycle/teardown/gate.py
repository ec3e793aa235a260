"""What comes before every removal: the assessment, the waivers and the backup."""

from collections.abc import Sequence

from gpu_lifecycle.backup.files import backup_obstacles, run_folder, write_backup
from gpu_lifecycle.cluster.session import Session
from gpu_lifecycle.model.crds import stored_kind
from gpu_lifecycle.model.errors import Refused, Unreadable
from gpu_lifecycle.model.findings import Finding, apply_waivers
from gpu_lifecycle.model.objects import Obj
from gpu_lifecycle.model.ownership import CONTENT_DIGEST, install_of
from gpu_lifecycle.model.progress import announce, wait_until
from gpu_lifecycle.teardown.assessment import Assessment, Scope, assess
from gpu_lifecycle.teardown.safety import Permit, permit_removal, removal_findings

NO_CONVERSION = {"conversion": {"strategy": "None", "webhook": None}}
_CONVERSION_SECONDS = 60


def gate_findings(session: Session, assessment: Assessment, others: Sequence[Finding] = ()) -> list[Finding]:
    """All that stands in the way of a removal. This writes nothing, so a preview can call it."""
    findings = [*others, *removal_findings(assessment)]
    proceeds = not any(finding.blocks for finding in apply_waivers(findings, session.waivers))
    return findings + (backup_obstacles(session.target) if proceeds and assessment.needs_backup else [])


def pass_gate(session: Session, scope: Scope) -> Assessment:
    """Refuse unless all in `scope` may go. Where the user has waived a dead converter, this turns conversion off."""
    assessment = assess(session, scope)
    session.judge(gate_findings(session, assessment))
    if unconverted := [each.crd for each in assessment.crds if each.unconverted]:
        try:
            for crd in unconverted:
                stop_converting(session, crd)
            assessment = assess(session, scope)
            session.judge(gate_findings(session, assessment))
        except Refused:
            for crd in unconverted:  # They stay, so their objects must not be written without conversion.
                session.cluster.patch(crd, {"spec": {"conversion": crd["spec"]["conversion"]}})
            raise
    return assessment


def authorize(session: Session, scope: Scope) -> tuple[Assessment, Permit]:
    """Pass the gate, save the contents of the CRDs if any of it is users', and return the permit to delete."""
    assessment = pass_gate(session, scope)
    if assessment.needs_backup:
        held = [each.crd for each in assessment.crds if each.contents or each.unconverted]
        whole = [obj for crd in held for obj in session.cluster.contents(crd)]
        write_backup(session.target, run_folder(session.target), install_of(held[0]) or "objects", whole)
    return assessment, permit_removal(assessment, session.waivers)


def stop_converting(session: Session, crd: Obj, *, unchanged: bool = False) -> bool:
    """Turn off the conversion of a CRD that is about to be deleted. Without its digest, an `up` applies it afresh."""
    changes = {"metadata": {"annotations": {CONTENT_DIGEST: None}}, "spec": NO_CONVERSION}
    if not session.cluster.patch(crd, changes, unchanged=unchanged):
        return False
    announce("reap", crd, "its conversion webhook, which has no backend")

    def still_failing() -> str | None:
        try:
            next(session.cluster.each(stored_kind(crd), metadata_only=True), None)
        except Unreadable as error:
            return error.reason
        return None

    wait_until(f"{stored_kind(crd).name} objects to be readable", still_failing, _CONVERSION_SECONDS)
    return True
