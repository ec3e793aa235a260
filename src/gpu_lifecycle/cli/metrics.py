"""This module writes a diagnosis in Prometheus' text format. Users' alerts depend on these names and labels."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime

from gpu_lifecycle.doctor.problems import UNCHECKED
from gpu_lifecycle.model.findings import Finding, Severity
from gpu_lifecycle.model.text import printable

_PREFIX = "gpu_lifecycle_doctor_"
_HELP = {
    "healthy": "1 if every check was made and none found a blocker, else 0.",
    "up": "1 if the cluster could be diagnosed, even if only in part, else 0.",
    "complete": "1 if every check was made, else 0.",
    "timestamp_seconds": "When the cluster was checked, in seconds since the Unix epoch.",
    "findings": "The number of findings of a severity. It is 0 only if every check was made.",
    "finding": "The number of findings with this id, severity and add-on.",
    "finding_objects": "The number of nodes and other objects that those findings name.",
}
_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})

Sample = tuple[str, Mapping[str, str], int]


def exposition(cluster: str, asked_at: datetime, findings: Sequence[Finding] | None) -> bytes:
    """Return the metrics, which are UTF-8 in any locale. `findings` is None if the cluster could not be diagnosed."""
    lines: dict[str, list[str]] = {name: [] for name in _HELP}
    for name, labels, value in _samples(asked_at, findings):
        pairs = (
            f'{key}="{printable(text).translate(_ESCAPES)}"' for key, text in {"cluster": cluster, **labels}.items()
        )
        lines[name].append(f"{_PREFIX}{name}{{{','.join(pairs)}}} {value}\n")
    families = (
        f"# HELP {_PREFIX}{name} {_HELP[name]}\n# TYPE {_PREFIX}{name} gauge\n{''.join(samples)}"
        for name, samples in lines.items()
        if samples
    )
    return "".join(families).encode(errors="replace")


def _samples(asked_at: datetime, findings: Sequence[Finding] | None) -> Iterator[Sample]:
    found = findings or ()
    is_complete = findings is not None and all(finding.id != UNCHECKED for finding in found)
    yield "healthy", {}, int(is_complete and not any(finding.blocks for finding in found))
    yield "up", {}, int(findings is not None)
    yield "complete", {}, int(is_complete)
    yield "timestamp_seconds", {}, int(asked_at.timestamp())
    totals = Counter(finding.severity for finding in found)
    for severity in Severity:
        if totals[severity] or is_complete:  # A zero would be an all-clear.
            yield "findings", {"severity": severity.value}, totals[severity]
    # Names of nodes and objects stay out of the labels, so the series do not grow with the cluster.
    groups: dict[tuple[str, str, str], list[Finding]] = {}
    for finding in found:
        groups.setdefault((finding.id, finding.severity.value, finding.addon), []).append(finding)
    for key, group in sorted(groups.items()):
        labels = dict(zip(("id", "severity", "addon"), key, strict=True))
        yield "finding", labels, len(group)
        yield "finding_objects", labels, len({ref for finding in group for ref in finding.objects})
