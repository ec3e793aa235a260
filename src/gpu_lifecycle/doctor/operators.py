"""Whether an operator that the catalog does not know can still release its finalizers.

Taking a finalizer off is an update, so only someone whom RBAC allows that can be the controller. A Deployment or
StatefulSet whose role names the kind is taken for it. Whoever else has the right may be it, which is a doubt.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from gpu_lifecycle.catalog import BUILT_IN, CATALOG
from gpu_lifecycle.catalog.entry import Controller, Entry, Operands, RuntimeObject, Teardown
from gpu_lifecycle.doctor.diagnosis import Diagnosis
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.crds import group_of, stored_kind
from gpu_lifecycle.model.objects import Kind, Obj, Ref, finalizers_of, labels_of, name_of, namespace_of, refs
from gpu_lifecycle.model.ownership import deployer_of, describe_owner, marking_stack
from gpu_lifecycle.model.rbac import Grants
from gpu_lifecycle.model.releases import release_of
from gpu_lifecycle.model.text import some
from gpu_lifecycle.model.workloads import account_of, has_ended, matches
from gpu_lifecycle.teardown.liveness import Health

# Charts aggregate their kinds into these, so a grant of one says nothing of what its holder is.
_PEOPLES_ROLES = ("admin", "edit")
_OPERAND_KINDS = (*kinds.LONG_RUNNING, kinds.POD, kinds.SERVICE, kinds.CONFIG_MAP)


@dataclass(frozen=True)
class Operator:
    """An operator as the cluster shows it: an entry that stands in for the catalog's, and its controller's health."""

    entry: Entry
    health: Health
    doubt: str  # Why its controller may exist or come back, although none was found.


@dataclass(frozen=True)
class _Right:
    """One subject's right to update a CRD's objects, in one namespace or in all."""

    subject: Obj
    scope: str
    is_by_name: bool  # The role names the API group and allows the update itself, as an operator's own does.

    @property
    def account(self) -> Ref | None:
        name, namespace = self.subject.get("name", ""), self.subject.get("namespace") or self.scope
        if self.subject.get("kind") == kinds.SERVICE_ACCOUNT.name:
            return kinds.SERVICE_ACCOUNT.named(name, namespace)
        if name.startswith("system:serviceaccount:"):
            namespace, _, name = name.removeprefix("system:serviceaccount:").partition(":")
            return kinds.SERVICE_ACCOUNT.named(name, namespace)
        return None

    @property
    def is_outsiders(self) -> bool:
        """A managed control plane runs controllers as users. Administrators are users too, but with wildcards."""
        is_every_pods = self.subject.get("name", "").startswith(("system:serviceaccounts", "system:authenticated"))
        return not self.account and (self.is_by_name or is_every_pods)


class _Rights(Grants):
    def over(self, crd: Obj) -> Iterator[_Right]:
        plural, _, group = name_of(crd).partition(".")

        def allows(rule: Obj, groups: set[str], *resources: str) -> bool:
            wanted = {"apiGroups": groups, "resources": {"*", plural, *resources}, "verbs": {"*", "update", "patch"}}
            return all(not names.isdisjoint(rule.get(field) or ()) for field, names in wanted.items())

        for binding in self._bindings:
            role, scope = binding["roleRef"], namespace_of(binding)
            rules = [rule for rule in self._rules_of(role, scope) if allows(rule, {"*", group}, f"{plural}/finalizers")]
            is_by_name = role.get("name") not in _PEOPLES_ROLES and any(allows(rule, {group}) for rule in rules)
            yield from (_Right(subject, scope, is_by_name) for subject in binding.get("subjects") or [] if rules)


@dataclass
class Operators:
    """The operators of a cluster that the catalog does not know. RBAC is read only once one is asked for."""

    diagnosis: Diagnosis

    def holding(self, finalizer: str, objects: Sequence[Obj]) -> Operator | None:
        """Return the operator whose CRDs have the finalizer's domain as their API group. `objects` share a kind."""
        group, kind = finalizer.partition("/")[0], Kind.of(objects[0])
        crds = [crd for crd in self.diagnosis.snapshot.each(kinds.CRD) if group_of(crd) == group]
        if not crds or any(group in entry.controller.crd_groups for entry in BUILT_IN.values()):
            return None
        # Several operators can share a group.
        crds = [crd for crd in crds if stored_kind(crd) == kind] or crds
        places = {"", *map(namespace_of, objects)}
        rights = [
            right for crd in crds for right in self._rights.over(crd) if right.is_by_name or right.scope in places
        ]
        accounts = {right.account for right in rights if right.is_by_name and right.scope in places}
        # The garbage collector takes the operands, but only while their owner's kind is served.
        is_last_chance = kind in self.diagnosis.dying_crds and all("orphan" not in finalizers_of(o) for o in objects)
        entry = Entry(
            group,
            controller=Controller(
                runs_in=lambda workload: account_of(workload) in accounts and not _is_anothers(workload, group),
                crd_groups=(group,),
            ),
            operands=Operands(kinds=_OPERAND_KINDS if is_last_chance else ()),
            teardown=Teardown(
                finalizers=frozenset({finalizer}),
                runtime_objects=(RuntimeObject(kinds.LEASE, lambda lease, _: _is_under(name_of(lease), group)),),
            ),
        )
        health = self.diagnosis.of_controller(entry)
        return Operator(entry, health, "" if health.state else next(self._doubts(crds, rights, health), ""))

    @cached_property
    def _rights(self) -> _Rights:
        listed = (kind for kind in kinds.RBAC if kind != kinds.SERVICE_ACCOUNT)
        return _Rights(obj for kind in listed for obj in self.diagnosis.snapshot.each(kind))

    def _doubts(self, crds: Sequence[Obj], rights: Sequence[_Right], health: Health) -> Iterator[str]:
        diagnosis, group = self.diagnosis, group_of(crds[0])
        if able := refs(self._running_as({right.account for right in rights if right.account}, group, health)):
            yield f"{some(able, 2)} has permission to update them, and so may be that controller"
        for right in (right for right in rights if right.is_outsiders):
            yield (
                f"{right.subject.get('kind')} {right.subject.get('name')} has permission to update them, and so may "
                "be that controller"
            )
        for lease in diagnosis.snapshot.each(kinds.LEASE):
            # Kubebuilder names a Lease after the project's domain, which can be shorter than the group and be shared.
            domain = name_of(lease).partition(".")[2]
            if "." in domain and _is_under(group, domain) and diagnosis.is_held(lease):
                yield f"{Ref.of(lease)} is held, possibly by that controller"
        for crd in crds:
            release = release_of(crd)
            if deployer_of(crd) or marking_stack(crd) or release in diagnosis.histories():
                yield f"{describe_owner(crd)} may bring the controller back"
            elif release and (left := refs(each for each in self._others(health) if release_of(each) == release)):
                yield f"{some(left, 2)} came with the CRD, and may be its controller"

    def _others(self, health: Health) -> list[Obj]:
        """The workloads that stay, and that have not been judged."""
        snapshot, judged = self.diagnosis.snapshot, set(refs(health.workloads))
        listed = (obj for kind in (*kinds.LONG_RUNNING, kinds.CRON_JOB) for obj in snapshot.each(kind))
        return [obj for obj in listed if Ref.of(obj) not in judged and not self.diagnosis.is_leaving(obj)]

    def _running_as(self, accounts: set[Ref], group: str, health: Health) -> list[Obj]:
        def is_able(obj: Obj) -> bool:
            return account_of(obj) in accounts and not _is_anothers(obj, group)

        def is_explained(pod: Obj) -> bool:
            near = (obj for obj in (*health.workloads, *anothers) if namespace_of(obj) == namespace_of(pod))
            return any(matches(obj["spec"]["selector"], labels_of(pod)) for obj in near)

        if workloads := list(filter(is_able, self._others(health))):
            return workloads
        anothers = [obj for obj in self.diagnosis.workloads() if _is_anothers(obj, group)]
        places = sorted({account.namespace for account in accounts})
        pods = (pod for place in places for pod in self.diagnosis.snapshot.each(kinds.POD, place) if not has_ended(pod))
        return [pod for pod in pods if is_able(pod) and not self.diagnosis.is_leaving(pod) and not is_explained(pod)]


def _is_anothers(workload: Obj, group: str) -> bool:
    """A queue manager, for one, may update the kinds that it schedules."""
    return any(entry.is_controller(workload) for entry in CATALOG.values() if group not in entry.controller.crd_groups)


def _is_under(name: str, domain: str) -> bool:
    return f".{name}".endswith(f".{domain}")
