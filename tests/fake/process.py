"""A real run has a provider process of its own. Here its globals are reset, saved and put back."""

import copy

from gpu_components.providers.run import RUN, Run, is_limited
from gpu_lifecycle.cluster import session
from gpu_lifecycle.cluster.transport import Transport
from gpu_lifecycle.model import crds


def new_process(arguments):
    """Gives the product the globals of a process started by `pulumi *arguments`, and returns where they are.

    Nothing else in the fake knows these internals. List every cache here: UIDs repeat from one fake to the next.
    """
    run = {**vars(Run()), "is_partial": is_limited(arguments, {})}
    fresh = {(session, "_shown"): set(), (crds, "_outlines"): {}, **{(RUN, name): value for name, value in run.items()}}
    enter(fresh)
    return list(fresh)


def enter(values):
    for (owner, name), value in values.items():
        setattr(owner, name, value)


def leave(places):
    return {(owner, name): getattr(owner, name) for owner, name in places}


def copied(value):
    """Copies the product's mutable objects and the containers that they hold. The items of a list or set are shared."""
    if isinstance(value, dict):
        clone = value.copy()
        clone.update({key: copied(child) for key, child in value.items() if not isinstance(child, str | int)})
        return clone
    if isinstance(value, list | set):
        return value.copy()
    is_frozen = getattr(getattr(value, "__dataclass_params__", None), "frozen", False)
    if is_frozen or isinstance(value, Transport) or not type(value).__module__.startswith("gpu_"):
        return value
    clone = copy.copy(value)
    if hasattr(value, "__dict__"):
        vars(clone).update(copied(vars(value)))
    return clone
