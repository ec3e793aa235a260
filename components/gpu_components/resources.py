"""The Pulumi resource type of each dynamic provider. The type names are part of every stored URN."""

from typing import Any, ClassVar

import pulumi
from pulumi import dynamic

from gpu_components.providers import guards, objects, preflight
from gpu_components.providers.base import Provider


class Dynamic(dynamic.Resource):
    provider_class: ClassVar[type[Provider]]
    token: ClassVar[str]

    def __init_subclass__(cls, module: str, name: str) -> None:
        super().__init_subclass__(module, name)
        cls.token = f"pulumi-python:dynamic/{module}:{name}"

    def __init__(self, name: str, props: dict[str, Any], opts: pulumi.ResourceOptions) -> None:
        super().__init__(self.provider_class(), name, props, opts)


class Preflight(Dynamic, module="gpu", name="Preflight"):
    provider_class = preflight.PreflightProvider
    site: pulumi.Output[dict[str, Any]]
    endpoint: pulumi.Output[dict[str, Any]]
    stateId: pulumi.Output[str]
    kinds: pulumi.Output[list[str]]
    revivals: pulumi.Output[dict[str, float]]


class StackLease(Dynamic, module="gpu", name="StackLease"):
    provider_class = guards.StackLeaseProvider


class Namespace(Dynamic, module="gpu", name="Namespace"):
    provider_class = objects.NamespaceProvider


class Crd(Dynamic, module="gpu", name="Crd"):
    provider_class = objects.CrdProvider


class Registration(Dynamic, module="gpu", name="Registration"):
    provider_class = objects.RegistrationProvider


class CustomObject(Dynamic, module="gpu", name="CustomObject"):
    provider_class = objects.CustomObjectProvider


class ResidueCheck(Dynamic, module="gpu", name="ResidueCheck"):
    provider_class = guards.ResidueCheckProvider


class WebhookReaper(Dynamic, module="gpu", name="WebhookReaper"):
    provider_class = guards.WebhookReaperProvider


class FinalizerDrain(Dynamic, module="gpu", name="FinalizerDrain"):
    provider_class = guards.FinalizerDrainProvider


class TeardownGate(Dynamic, module="gpu", name="TeardownGate"):
    provider_class = guards.TeardownGateProvider


class Readiness(Dynamic, module="gpu", name="Readiness"):
    provider_class = guards.ReadinessProvider
