"""This module reads from roles and bindings what a workload may do."""

from collections.abc import Iterable, Iterator

from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import Kind, Obj, Ref, dig, labels_of, namespace_of
from gpu_lifecycle.model.workloads import account_of, matches


class Grants:
    """These are the roles and bindings among some objects, be they rendered or live."""

    def __init__(self, objects: Iterable[Obj]) -> None:
        listed = [obj for obj in objects if Kind.of(obj) in kinds.RBAC]
        self._roles = {Ref.of(obj): obj for obj in listed if Kind.of(obj) in (kinds.ROLE, kinds.CLUSTER_ROLE)}
        self._bindings = [obj for obj in listed if "roleRef" in obj]

    def may_finalize(self, workload: Obj, crd_name: str) -> bool:
        """Tell whether a workload may update a CRD's objects, which is what taking a finalizer off takes."""
        plural, _, group = crd_name.partition(".")
        return self.may(workload, {"update", "patch"}, group, {plural, f"{plural}/finalizers"})

    def serves(self, workload: Obj, crd_name: str) -> bool:
        """Tell whether a role names the CRD's group and lets a workload update its objects, as an operator's does."""
        plural, _, group = crd_name.partition(".")
        return any(
            group in (rule.get("apiGroups") or ()) and _allows(rule, {"update", "patch"}, group, {plural})
            for rule in self._rules(workload)
        )

    def may(self, workload: Obj, verbs: set[str], group: str, resources: set[str]) -> bool:
        """Tell whether a workload may do any of these to any of those."""
        return any(_allows(rule, verbs, group, resources) for rule in self._rules(workload))

    def _rules(self, workload: Obj) -> Iterator[Obj]:
        account = account_of(workload)
        for binding in self._bindings:
            subjects = (each for each in binding.get("subjects") or [] if each.get("kind") == account.kind.name)
            named = {(each.get("namespace") or namespace_of(binding), each.get("name")) for each in subjects}
            if (account.namespace, account.name) in named:
                yield from self._rules_of(binding["roleRef"], namespace_of(binding))

    def _rules_of(self, role_ref: Obj, namespace: str) -> Iterator[Obj]:
        name, is_local = role_ref.get("name", ""), role_ref.get("kind") == kinds.ROLE.name
        ref = kinds.ROLE.named(name, namespace) if is_local else kinds.CLUSTER_ROLE.named(name)
        if ref == kinds.CLUSTER_ROLE.named("cluster-admin"):
            yield {"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}
        role = self._roles.get(ref, {})
        selectors = dig(role, "aggregationRule", "clusterRoleSelectors", default=[])
        members = [each for each in self._roles.values() if any(matches(s, labels_of(each)) for s in selectors)]
        yield from (rule for each in (role, *members) for rule in each.get("rules") or [])


def _allows(rule: Obj, verbs: set[str], group: str, resources: set[str]) -> bool:
    wanted = {"apiGroups": {group}, "resources": resources, "verbs": verbs}
    return all(not {"*", *names}.isdisjoint(rule.get(field) or ()) for field, names in wanted.items())
