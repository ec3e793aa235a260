"""Three ways in which the shipped program spends less time in Pulumi's SDK. None changes what is declared.

They act on the whole process, so the components do not take them in a program of the user's.
"""

import asyncio
import os
import re
from collections.abc import Mapping, Sequence
from typing import Any

import pulumi
from pulumi.runtime.proto import resource_pb2
from pulumi.runtime.settings import get_monitor
from pulumi.runtime.sync_await import _sync_await

from gpu_components.providers.run import engine_arguments

# --debug or --verbose; or -d or -v, also after other short flags.
_DEBUG_FLAG = re.compile(r"--debug|--verbose|-[a-zA-Z]*[dv]")
_calls: list[Any] = []  # gRPC cancels a call that nothing refers to.


def shows_debug_log(arguments: Sequence[str] | None, variables: Mapping[str, str]) -> bool:
    """Whether Pulumi may show or keep a debug message. A command line that cannot be seen counts as asking for it."""
    is_set = any(variables.get(f"PULUMI_OPTION_{name}") for name in ("DEBUG", "VERBOSE"))
    return is_set or arguments is None or any(map(_DEBUG_FLAG.match, arguments))


def drop_unseen_debug_log() -> None:
    """The SDK sends four debug messages for each resource, and its event loop waits while the engine discards each."""
    if not shows_debug_log(engine_arguments(), os.environ):
        pulumi.log.debug = lambda *arguments, **options: None


def start_dynamic_providers() -> None:
    """In a preview, have Pulumi start the providers' Python while this one plans.

    Pulumi starts a provider for any call to its package. This one has no functions, so it refuses the call. An update
    does without, as it would save the provider in the state even if the planning fails.
    """
    invoke = getattr(get_monitor(), "Invoke", None)
    if pulumi.runtime.is_dry_run() and invoke and hasattr(invoke, "future"):  # A mock has no process to start.
        _calls.append(invoke.future(resource_pb2.ResourceInvokeRequest(tok="pulumi-python:gpu:start")))


def begin_registrations() -> None:
    """Let the event loop take one turn, so that the SDK has registrations to wait for when the program ends.

    With none begun it waits for the Outputs, and looks at all of them again whenever one resolves.
    """
    _sync_await(asyncio.sleep(0))
