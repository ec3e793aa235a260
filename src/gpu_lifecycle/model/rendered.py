"""This module defines what rendering an add-on's chart or manifests yields, before it is planned."""

from dataclasses import dataclass, field

from gpu_lifecycle.model.objects import Obj


@dataclass(frozen=True)
class Sourced:
    """This is a rendered object together with where it came from."""

    obj: Obj
    origin: str  # For messages: a file and line, or a template.
    template: str = ""  # Helm's `# Source:` path, which tells the subchart.


@dataclass(frozen=True)
class Rendered:
    """This is one rendered add-on: its chart's objects, the user's extra objects, and the values behind them."""

    addon: str
    version: str
    namespace: str
    chart_objects: list[Sourced]
    user_objects: list[Sourced]
    defaults: Obj = field(default_factory=dict)  # The chart's own values. Manifests have none.
    given: Obj = field(default_factory=dict, repr=False)
    unknown_keys: dict[str, str] = field(default_factory=dict)  # Each with the key that may be meant, or "".
    chart: str = ""  # Its name.
    second_render: list[Obj] = field(default_factory=list, repr=False)  # Only if it differs from the first.
    pins: tuple[str, ...] = ()  # The values that may take the place of what differs.
    steady_digest: str = field(default="", repr=False)  # Of such a chart's objects, but for what differs.
