"""An install's Helm hooks. They are no resources of their own: two guards run them, and what they leave is swept."""

from typing import Any

import pulumi

from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import Kind, Ref
from gpu_lifecycle.model.packing import pack
from gpu_lifecycle.model.workloads import configuration_of
from gpu_lifecycle.plan.hooks import RUNNABLE
from gpu_lifecycle.plan.installs import Install, inventory
from gpu_lifecycle.plan.secrets import Secrets
from gpu_lifecycle.teardown.order import Stage


def hook_inputs(install: Install, moment: str, action: str, secrets: Secrets) -> dict[str, Any]:
    """`moment` is `pre` or `post`, and `action` is what Helm would call a run that has no state to go by."""
    by_action = {name: install.hooks.get(f"{moment}-{name}", []) for name in ("install", "upgrade")}
    workloads = (obj for obj in install.objects if Kind.of(obj) in kinds.WORKLOADS)
    sealed = {
        "onChange": pack(by_action),
        "onDelete": pack(install.hooks.get("post-delete" if moment == "pre" else "pre-delete", [])),
        "secrets": pack(secrets.texts_for([*install.objects, *install.hook_objects])),
        "revision": install.revisions["change"],
        "deleteRevision": install.revisions["delete"],
    }
    return {
        **{key: pulumi.Output.secret(value) for key, value in sealed.items()},
        "action": action,
        "listed": {name: [Ref.of(obj).to_json() for obj in hooks] for name, hooks in by_action.items()},
        "mounted": sorted({ref.name for obj in workloads for ref in configuration_of(obj)}),
        "registrations": inventory(install.phases[Stage.REGISTRATIONS]) if may_inject_cas(install) else [],
    }


def may_inject_cas(install: Install) -> bool:
    """Tell whether a Job runs after the webhooks are registered, which may be what gives them their CA."""
    later = (hook for event in ("post-install", "post-upgrade") for hook in install.hooks.get(event, ()))
    return any(Kind.of(hook) in RUNNABLE for hook in later)
