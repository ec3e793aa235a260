"""Which of the stack file's waivers should be rewritten or removed."""

from collections.abc import Iterator, Mapping, Sequence

from gpu_lifecycle.model.findings import BINDABLE, Finding, Severity
from gpu_lifecycle.model.settings import REMOVED, Allowance


def allowance_findings(
    allowed: Sequence[Allowance], versions: Mapping[str, str], findings: Sequence[Finding]
) -> Iterator[Finding]:
    """A waiver for an add-on's removal is not judged, as only the removal's own checks can tell whether it is used."""
    for allowance in (each for each in allowed if each.addon in versions and each.version != REMOVED):
        waiver, name = allowance.waiver(versions), f"The waiver of {allowance.id} for {allowance.addon}"
        covered = [finding for finding in findings if waiver and finding.change and waiver.covers(finding)]
        if not waiver or (waiver.change and not covered):
            yield Finding(
                "spent-waiver",
                f"{name} covers nothing",
                cause=f"This run does not make the change {waiver.change}."
                if waiver
                else f"It is for {allowance.version}, and the stack has {versions[allowance.addon]}.",
                fix="Remove it from `allow`.",
                addon=allowance.addon,
                severity=Severity.INFO,
            )
        elif waiver.id in BINDABLE and not waiver.change:
            bound = [finding.bound_entry() for finding in covered if finding.blocks]
            yield Finding(
                "unbound-waiver",
                f"{name} is not bound to one change",
                cause=f"It allows every such change for as long as the version is {allowance.version}.",
                fix=f"Replace it with {' and '.join(bound)}." if bound else "This run does not need it. Remove it.",
                addon=allowance.addon,
                severity=Severity.WARNING,
            )
