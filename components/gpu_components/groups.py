"""Components that hold an install's objects, one leaf resource each.

A leaf is named by group, kind, namespace and name, and always sits at this depth. Its aliases cover the other
install types and API versions, since a changed URN would create the "new" object and then delete it as the old.
"""

from collections.abc import Sequence
from itertools import product
from typing import Any, ClassVar

import pulumi

from gpu_components import resources
from gpu_components.context import INSTALL_TYPES, TYPE_PREFIX, BuildContext
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.crds import converter_of, served_versions, stored_kind
from gpu_lifecycle.model.objects import Kind, Obj, Ref, name_of
from gpu_lifecycle.model.ownership import FIELD_MANAGER, with_metadata
from gpu_lifecycle.model.packing import digest, pack
from gpu_lifecycle.plan.installs import Install, is_plain

Edges = Sequence[pulumi.Resource]
# Groups whose kinds have had one version for longer than this project has existed.
_SETTLED_GROUPS = ("", "apps", "batch", "rbac.authorization.k8s.io")
_USUAL_VERSIONS = ("v1", "v2", "v1beta1", "v1beta2", "v1beta3", "v1alpha1")


class Group(pulumi.ComponentResource):
    """The base of the components that hold one sort of an install's objects."""

    type_name: ClassVar[str]

    def __init__(self, install: Install, context: BuildContext, parent: pulumi.Resource) -> None:
        super().__init__(TYPE_PREFIX + self.type_name, install.name, None, pulumi.ResourceOptions(parent=parent))
        self._install = install
        self._context = context
        self._install_type = parent.pulumi_resource_type.removeprefix(TYPE_PREFIX)
        self.register_outputs({})

    def _options(
        self, obj: Obj, after: Sequence[pulumi.Input[pulumi.Resource]], types: Sequence[str], **more: Any
    ) -> pulumi.ResourceOptions:
        """`types` are the leaf's own, and then those that it may have had."""
        ref = Ref.of(obj)
        # Only direct edges order a deletion, so each leaf names all that it needs.
        needs = (self._context.namespaces.get(ref.namespace), self._context.crds.get(ref.kind))
        others = (place for place in product(INSTALL_TYPES, types) if place != (self._install_type, types[0]))
        aliases = [self._urn(install_type, leaf_type, ref.key) for install_type, leaf_type in others]
        return pulumi.ResourceOptions(
            parent=self, depends_on=[*after, *filter(None, needs)], aliases=aliases, delete_before_replace=True, **more
        )

    def _urn(self, install_type: str, leaf_type: str, name: str) -> pulumi.Output[str]:
        """Spelled out, as the SDK awaits each field of a `pulumi.Alias` in turn."""
        tail = f"${TYPE_PREFIX}{install_type}${TYPE_PREFIX}{self.type_name}${leaf_type}::{name}"
        return self._context.platform.urn.apply(lambda urn: "::".join(urn.split("::")[:3]) + tail)

    def _inputs(self, **more: Any) -> dict[str, Any]:
        return {"site": self._context.preflight.site, "timeout": self._install.timeout, **more}


class Crds(Group):
    """An install's CustomResourceDefinitions."""

    type_name = "Crds"

    def add(self, crd: Obj, after: Edges) -> pulumi.Resource:
        kind, converter, settings = stored_kind(crd), converter_of(crd), self._install.settings
        summary = {
            "group": kind.group,
            "kind": kind.name,
            "scope": crd["spec"]["scope"],
            "served": list(served_versions(crd)),
            "storage": kind.version,
            "converter": converter.key if converter else "",
        }
        inputs = self._inputs(
            install=self._install.name,
            name=name_of(crd),
            summary=summary,
            body=pack(crd),
            digest=digest(crd),
            keep=settings.keep_crds,
            adopt=settings.adopt,
        )
        options = self._options(crd, after, [resources.Crd.token], hide_diffs=["body"])
        resource = resources.Crd(Ref.of(crd).key, inputs, options)
        self._context.crds[kind] = resource
        return resource


class Registrations(Group):
    """Objects that make the API server call a Service, and so must not outlive it."""

    def add(self, obj: Obj, after: Edges, backends: Edges) -> pulumi.Resource:
        """It is unregistered for as long as one of `backends` is being replaced."""
        inputs = self._inputs(manifest=self._context.manifest(obj, self._install))
        options = self._options(obj, after, [resources.Registration.token], replace_with=list(backends))
        return resources.Registration(Ref.of(obj).key, inputs, options)


class Webhooks(Registrations):
    """An install's admission webhook configurations."""

    type_name = "Webhooks"


class ApiServices(Registrations):
    """An install's APIServices."""

    type_name = "ApiServices"


class Objects(Group):
    """An install's other objects: built-in kinds, through pulumi-kubernetes, and custom resources."""

    type_name = "Objects"

    def add(self, obj: Obj, after: Sequence[pulumi.Input[pulumi.Resource]]) -> pulumi.Resource:
        ref = Ref.of(obj)
        if not is_plain(ref.kind):
            inputs = self._inputs(manifest=self._context.manifest(obj, self._install))
            return resources.CustomObject(ref.key, inputs, self._options(obj, after, [resources.CustomObject.token]))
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
            retain_on_delete=ref.kind in kinds.STORAGE,
            custom_timeouts=pulumi.CustomTimeouts(create=timeout, update=timeout, delete=timeout),
        )
        manifest = self._context.manifest(with_provider_hints(obj), self._install)
        return pulumi.CustomResource(_token(ref.kind, ref.kind.version), ref.key, manifest, options)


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
    # Readiness awaits DaemonSets, and a registration its Service. A claim may bind only once a pod uses it.
    if Kind.of(obj) in (kinds.DAEMON_SET, kinds.SERVICE, *kinds.STORAGE):
        hints["pulumi.com/skipAwait"] = "true"
    return with_metadata(obj, "annotations", hints)
