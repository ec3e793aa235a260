"""An install's RBAC, configuration, workloads and custom resources. `install.py` gives each its place in the order."""

from collections.abc import Sequence

import pulumi

from gpu_components import resources
from gpu_components.groups import Group
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import Kind, Obj, Ref
from gpu_lifecycle.model.ownership import FIELD_MANAGER, with_metadata
from gpu_lifecycle.model.releases import is_kept_data
from gpu_lifecycle.model.workloads import SKIP_AWAIT
from gpu_lifecycle.plan.installs import is_plain

# Groups whose kinds have had one version for longer than this project has existed.
_SETTLED_GROUPS = ("", "apps", "batch", "rbac.authorization.k8s.io")
_INGRESS = Kind("networking.k8s.io", "Ingress")
_USUAL_VERSIONS = ("v1", "v2", "v1beta1", "v1beta2", "v1beta3", "v1alpha1")


class Objects(Group):
    """An install's other objects: built-in kinds, through pulumi-kubernetes, and custom resources."""

    type_name = "Objects"

    def add(self, obj: Obj, after: Sequence[pulumi.Input[pulumi.Resource]]) -> pulumi.Resource:
        ref = Ref.of(obj)
        if not is_plain(ref.kind):
            inputs = self._inputs(manifest=self._context.manifest(obj, self._install))
            return resources.CustomObject(
                self._leaf_name(obj), inputs, self._options(obj, after, [resources.CustomObject.token])
            )
        versions = [*self._context.served_versions.get(ref.kind, ()), *_USUAL_VERSIONS]
        other_versions = set() if ref.kind.group in _SETTLED_GROUPS else set(versions) - {ref.kind.version}
        timeout = f"{self._install.timeout}s"
        options = self._options(
            obj,
            after,
            [_token(ref.kind, version) for version in (ref.kind.version, *sorted(other_versions))],
            provider=self._context.provider,
            replacement_trigger=self._context.preflight.revivals.apply(lambda counts: counts.get(ref.key, 0)),
            replace_on_changes=kinds.IMMUTABLE_FIELDS.get(ref.kind),
            retain_on_delete=ref.kind in kinds.STORAGE
            or is_kept_data(obj)
            or None,  # False would override the platform's.
            custom_timeouts=pulumi.CustomTimeouts(create=timeout, update=timeout, delete=timeout),
        )
        manifest = self._context.manifest(with_provider_hints(obj), self._install)
        return pulumi.CustomResource(_token(ref.kind, ref.kind.version), self._leaf_name(obj), manifest, options)


def _token(kind: Kind, version: str) -> str:
    return f"kubernetes:{kind.group or 'core'}/{version}:{kind.name}"


def with_provider_hints(obj: Obj) -> Obj:
    hints = {
        # The default manager is random, so a rerun after a kill would conflict with itself.
        "pulumi.com/patchFieldManager": FIELD_MANAGER,
        # Preflight has refused, or had waived, every conflict already.
        "pulumi.com/patchForce": "true",
        # Foreground deletion waits for the garbage collector. The reaper awaits the pods.
        "pulumi.com/deletionPropagationPolicy": "background",
    }
    # Readiness awaits DaemonSets, and a registration its Service. A claim may bind only once a pod uses it, and an
    # Ingress get its address only from a later add-on.
    if Kind.of(obj) in (kinds.DAEMON_SET, kinds.SERVICE, _INGRESS, *kinds.STORAGE):
        hints[SKIP_AWAIT] = "true"
    return with_metadata(obj, "annotations", hints)
