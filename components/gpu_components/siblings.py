"""What the platforms of one program know of each other."""

from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any
from weakref import WeakKeyDictionary

import pulumi

from gpu_lifecycle.model.errors import ConfigError, LifecycleError, Refused
from gpu_lifecycle.model.findings import Finding
from gpu_lifecycle.model.text import some


@dataclass(frozen=True)
class Claim:
    """The add-ons that one component installs on one cluster."""

    component: str
    cluster: frozenset[object]  # Its UID, or while that is unknown the resources that it comes from.
    installs: frozenset[str]


@dataclass
class Siblings:
    """The platforms that a program has declared so far."""

    _plainly_named: str = ""
    _claims: list[Claim] = field(default_factory=list)
    _preflights: list[pulumi.Resource] = field(default_factory=list)
    _refusal: LifecycleError | None = None
    # In the order of the program. For those that wait for nothing but a provider, what resolves once they are declared.
    _platforms: dict[pulumi.Resource, pulumi.Output[Any] | None] = field(default_factory=dict)

    @classmethod
    def of_program(cls) -> "Siblings":
        root = pulumi.runtime.get_root_resource()
        return _by_program.setdefault(root, cls()) if root else cls()

    def offer_plain_names(self, component: str) -> bool:
        """The first to ask gets them."""
        self._plainly_named = self._plainly_named or component
        return self._plainly_named == component

    def waive_plain_names(self) -> None:
        self._plainly_named = ""

    @property
    def has_plain_names(self) -> bool:
        return bool(self._plainly_named)

    def enrol(self, platform: pulumi.Resource, declared: pulumi.Output[Any] | None) -> None:
        self._platforms[platform] = declared

    def claim(self, new: Claim) -> None:
        """Refuse an add-on, or a name, that another component has on the same cluster."""
        for other in (other for other in self._claims if other.cluster & new.cluster):
            if other.component == new.component:
                self._refusal = ConfigError(
                    f"Two components on one cluster are called {new.component}, so their objects would have the same "
                    "ownership label. Rename one."
                )
                raise self._refusal
            if both := sorted(other.installs & new.installs):
                finding = Finding(
                    "duplicate-controller",
                    f"{other.component} and {new.component} would both install {some(both)} on one cluster",
                    cause="They would overwrite each other's objects, and removing either would break the other.",
                    fix="Keep one. If a chart bundles it, give that component `depends_on` the other, which turns the "
                    "bundled copy off.",
                    addon=both[0],
                )
                self._refusal = Refused([finding])
                raise self._refusal
        self._claims.append(new)

    def checks_of_all(
        self, platform: pulumi.Resource, preflight: pulumi.Resource
    ) -> pulumi.Input[list[pulumi.Resource]]:
        """Return a `depends_on` that adds no edge, and holds a platform's first write until the others' checks pass.

        A platform that still waits for a resource is left out, as that resource may be waiting for this one. The
        provider of one that comes earlier in the program cannot be.
        """

        async def passed() -> list[pulumi.Resource]:
            await platform.urn.future()
            self._preflights.append(preflight)
            await preflight.urn.future()
            earlier = list(takewhile(lambda other: other is not platform, self._platforms))
            for declared in filter(None, map(self._platforms.get, earlier)):
                await declared.future()
            for other in list(self._preflights):
                await other.urn.future()
            if self._refusal:
                raise pulumi.RunError(str(self._refusal))
            return []

        return pulumi.Output.from_input(passed())


_by_program: WeakKeyDictionary[pulumi.Resource, Siblings] = WeakKeyDictionary()
