"""Lets `transforms` run on our resources, whichever resource or stack they were registered on.

A transform hands back the resource's options. In doing so the Python SDK, as of 3.272, crashes on a
`replacement_trigger` and drops `replace_with`. Our resources need both, and no public call reaches that code.
"""

from copy import copy
from functools import cache
from typing import Any

import pulumi
from google.protobuf.struct_pb2 import Value
from pulumi.resource import DependencyResource
from pulumi.runtime import _callbacks


@cache
def keep_options_through_transforms() -> None:
    """Where a later SDK has renamed these methods, this does nothing. Where it has mended them, it does no harm."""
    servicer: Any = getattr(_callbacks, "_CallbackServicer", None)
    read, write = (getattr(servicer, name, None) for name in ("_resource_options", "_transformation_resource_options"))
    if not (read and write):
        return

    def read_all(self: Any, request: Any) -> pulumi.ResourceOptions:
        options: pulumi.ResourceOptions = read(self, request)
        options.replace_with = [DependencyResource(urn) for urn in request.options.replace_with] or None
        return options

    async def write_all(self: Any, options: pulumi.ResourceOptions, *more: Any) -> Any:
        trigger = options.replacement_trigger
        if not isinstance(trigger, Value) or not trigger.WhichOneof("kind"):
            return await write(self, options, *more)
        others = copy(options)
        others.replacement_trigger = None
        written = await write(self, others, *more)
        written.replacement_trigger.CopyFrom(trigger)
        return written

    servicer._resource_options, servicer._transformation_resource_options = read_all, write_all
