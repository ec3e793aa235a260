"""May the stack take these Helm releases over, and what of them would it leave behind?"""

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import product

from gpu_lifecycle.charts.manifests import parse_objects
from gpu_lifecycle.model import releases
from gpu_lifecycle.model.crds import sparing_crds
from gpu_lifecycle.model.errors import ClusterError
from gpu_lifecycle.model.findings import Finding, Severity
from gpu_lifecycle.model.objects import Obj, Ref, dig, labels_of, name_of, refs
from gpu_lifecycle.model.ownership import deployer_of, describe_owner
from gpu_lifecycle.model.releases import Release
from gpu_lifecycle.model.text import count, some
from gpu_lifecycle.model.view import Reader
from gpu_lifecycle.plan.installs import Install, StackPlan

# As a record's `owner` label, it hides the record from Helm.
RETIRED = "gpu-lifecycle-retired"


def records_of(reader: Reader, release: Release, owner: str = "helm") -> list[Obj]:
    """Metadata only, the latest last."""
    labels = f"owner={owner},name={release.name}"
    found = (
        r
        for kind in releases.RECORD_KINDS
        for r in reader.each(kind, release.namespace, labels=labels, metadata_only=True)
    )
    return sorted((r for r in found if labels_of(r).get("version", "").isdecimal()), key=revision_of)


def revision_of(record: Obj) -> int:
    return int(labels_of(record)["version"])


def running_content(reader: Reader, release: Release, owner: str = "helm") -> Obj | None:
    """What Helm stored for the revision that runs. After a failed upgrade, that is not the latest."""
    records = records_of(reader, release, owner)
    deployed = [record for record in records if releases.status_of(record) == "deployed"]
    record = reader.get(Ref.of((deployed or records)[-1])) if records else None
    try:
        return releases.decode(record) if record else None
    except ValueError as error:
        raise ClusterError(f"Cannot read the record of {release}: {error}. Check it with `helm history`.") from error


def running_objects(reader: Reader, release: Release) -> Sequence[Obj]:
    """Return the objects of the revision that runs, as Helm rendered them. They are shared, so change none."""
    return _parsed((running_content(reader, release) or {}).get("manifest", ""), release)


@lru_cache(maxsize=16)
def _parsed(manifest: str, release: Release) -> Sequence[Obj]:
    """A manifest with CRDs runs to megabytes, and a takeover asks for it once for each of the release's installs."""
    return tuple(item.obj for item in parse_objects(manifest, str(release), rendered=True))


def is_left_by(reader: Reader, obj: Obj, wanted: Collection[Release]) -> bool:
    """Tell whether an object is of one of these releases. Helm marks no hook, so only its record shows that."""
    if not releases.hook_events(obj) or describe_owner(obj):
        return releases.release_of(obj) in wanted
    contents = (running_content(reader, release, owner) or {} for release in wanted for owner in ("helm", RETIRED))
    listed = (hook for content in contents for hook in content.get("hooks") or [])
    return any((hook.get("kind"), hook.get("name")) == (obj["kind"], name_of(obj)) for hook in listed)


def adopted_version(reader: Reader, install: Install) -> str:
    content = running_content(reader, install.releases[0]) if install.releases else None
    return str(dig(content, "chart", "metadata", "version", default=""))


def former_versions(reader: Reader, install: Install) -> Iterator[str]:
    """Yield the chart versions that Helm deployed of the release that the install adopts, or has adopted."""
    for release, owner in product(install.releases[:1], ("helm", RETIRED)):
        for listed in records_of(reader, release, owner):
            if releases.status_of(listed) in ("deployed", "superseded") and (record := reader.get(Ref.of(listed))):
                with suppress(ValueError):  # An unreadable record proves no version.
                    yield str(dig(releases.decode(record), "chart", "metadata", "version", default=""))


def still_deployed(objects: Collection[Obj], install: str) -> Iterator[Finding]:
    if managed := [obj for obj in objects if deployer_of(obj)]:
        yield Finding(
            "foreign-owner",
            f"{some(sorted(set(map(deployer_of, managed))))} still manages what {install} would adopt",
            cause="It would undo the stack's changes, or delete the objects when it prunes.",
            fix="Make it stop managing these objects without deleting them: suspend it, remove its entry for them, "
            "and remove its labels and tracking annotations from the objects.",
            objects=refs(managed),
            addon=install,
        )


def adoption_findings(reader: Reader, plan: StackPlan) -> Iterator[Finding]:
    planned = {Ref.of(obj) for obj in plan.objects}
    for release, addon in {release: i.addon for i in plan.installs for release in i.releases}.items():
        records = records_of(reader, release)
        if not records:
            continue
        if (status := releases.status_of(records[-1])).startswith(("pending", "uninstalling")):
            summary, cause = f"{release} is {status}", "Helm may be writing its objects right now."
            fix = "Wait for Helm. If it was killed, `gpu-lifecycle repair` unlocks the release."
            yield Finding("stuck-release", summary, cause, fix, refs(records[-1:]), addon)
        named = list(map(Ref.of, running_objects(reader, release)))
        left = [
            ref
            for ref in named
            if planned.isdisjoint(ref.kind.named(ref.name, ns) for ns in (ref.namespace, release.namespace, ""))
        ]
        if len(left) == len(named):
            continue  # It stays Helm's.
        yield Finding(
            "adoption",
            f"{addon} takes over {release}" + (f", except for {count(len(left), 'object')}" if left else ""),
            cause="The stack does not render these objects, so they stay on the cluster with no owner."
            if left
            else "The add-on has `adopt: true`.",
            fix=sparing_crds("Delete them if nothing needs them.", left)
            if left
            else "Nothing. From now on a destroy deletes its objects.",
            objects=tuple(sorted(left)),
            addon=addon,
            severity=Severity.WARNING if left else Severity.INFO,
        )
