"""The Pulumi resource type of each dynamic provider. The type names are part of every stored URN."""

import base64
import pickle
from typing import Any, ClassVar

import pulumi
from pulumi import dynamic

from gpu_components.providers import guards, hooks, objects, preflight

# State holds each provider's pickle. `pulumi.dynamic.Resource` writes it with the default protocol, which is 5 from
# Python 3.14, so a run on another Python would update every resource.
_PICKLE_PROTOCOL = 4


class Dynamic(pulumi.CustomResource):
    """A resource of one of our dynamic providers, whose docstring says what it does."""

    provider_class: ClassVar[type[dynamic.ResourceProvider]]
    token: ClassVar[str]

    def __init_subclass__(cls, module: str, name: str) -> None:
        super().__init_subclass__()
        cls.token = f"pulumi-python:dynamic/{module}:{name}"

    def __init__(self, name: str, props: dict[str, Any], opts: pulumi.ResourceOptions) -> None:
        provider = base64.b64encode(pickle.dumps(self.provider_class(), _PICKLE_PROTOCOL)).decode()
        super().__init__(self.token, name, {**props, "__provider": provider}, opts)


class Preflight(Dynamic, module="gpu", name="Preflight"):
    """The first resource of a platform. All others read the cluster and the platform's identity from its outputs."""

    provider_class = preflight.PreflightProvider
    site: pulumi.Output[dict[str, Any]]
    endpoint: pulumi.Output[dict[str, Any]]
    marker: pulumi.Output[str]
    firstCluster: pulumi.Output[str]
    stateId: pulumi.Output[str]
    kinds: pulumi.Output[list[str]]
    revivals: pulumi.Output[dict[str, float]]


def _resource_type(name: str, provider: type[dynamic.ResourceProvider]) -> type[Dynamic]:
    return type(name, (Dynamic,), {"provider_class": provider}, module="gpu", name=name)


StackLease = _resource_type("StackLease", guards.StackLeaseProvider)
Namespace = _resource_type("Namespace", objects.NamespaceProvider)
Crd = _resource_type("Crd", objects.CrdProvider)
Registration = _resource_type("Registration", objects.RegistrationProvider)
CustomObject = _resource_type("CustomObject", objects.CustomObjectProvider)
ResidueCheck = _resource_type("ResidueCheck", guards.ResidueCheckProvider)
WebhookReaper = _resource_type("WebhookReaper", guards.WebhookReaperProvider)
PreHooks = _resource_type("PreHooks", hooks.PreHooksProvider)
PostHooks = _resource_type("PostHooks", hooks.PostHooksProvider)
InUseCheck = _resource_type("InUseCheck", guards.InUseCheckProvider)
FinalizerDrain = _resource_type("FinalizerDrain", guards.FinalizerDrainProvider)
TeardownGate = _resource_type("TeardownGate", guards.TeardownGateProvider)
Readiness = _resource_type("Readiness", guards.ReadinessProvider)
Anchor = _resource_type("Anchor", guards.AnchorProvider)
