"""The real Pulumi program runs here under a recording monitor, to give the fake engine its resources.

It runs in three parts, since all else is declared from Preflight's outputs: `prepare`, which reads the cluster and so
runs every time; the declaration of Preflight; and that of the whole graph. The last two are slow, and memoised.
"""

import asyncio
import contextvars
import hashlib
import json
from contextlib import chdir, suppress
from dataclasses import dataclass
from unittest.mock import patch

from google.protobuf import json_format
from pulumi import ResourceOptions
from pulumi.runtime import mocks, rpc, settings
from pulumi.runtime.proto import resource_pb2
from pulumi.runtime.stack import wait_for_rpcs

from gpu_components import GpuPlatform, StackSettings, planning, resources
from tests.fake.clock import SerialPool

PROJECT = "gpu-lifecycle"
_declared = {}


@dataclass(frozen=True)
class Resource:
    """Inputs and outputs are JSON text, so that no provider can change what state holds."""

    urn: str
    type: str
    name: str
    needs: frozenset  # Its dependencies, parent and provider.
    inputs: str
    outputs: str = "{}"
    id: str = ""
    protect: bool = False
    retain: bool = False
    delete_before_replace: bool = False
    trigger: object = None
    replace_with: tuple = ()
    replace_on_changes: tuple = ()
    aliases: tuple = ()


def to_wire(value):
    return json.dumps(_as_pulumi_sends(value), sort_keys=True)


def _as_pulumi_sends(value):
    """Providers get secrets in the clear, every number as a float, and no key whose value is null."""
    if isinstance(value, dict):
        if value.get(rpc._special_sig_key) == rpc._special_secret_sig:
            return _as_pulumi_sends(value["value"])
        return {key: _as_pulumi_sends(child) for key, child in value.items() if child is not None}
    if isinstance(value, list | tuple):
        return list(map(_as_pulumi_sends, value))
    return float(value) if type(value) is int else value


class _EnoughError(Exception):
    pass


class _Recorder(mocks.MockMonitor):
    def __init__(self, stack, preflight_outputs):
        super().__init__(None)
        self.declared, self._stack, self._preflight_outputs = [], stack, preflight_outputs

    def RegisterResource(self, request):
        above = request.parent.split("::")[2] if request.parent else "pulumi:pulumi:Stack"
        lineage = request.type if above == "pulumi:pulumi:Stack" else f"{above}${request.type}"
        urn = f"urn:pulumi:{self._stack}::{PROJECT}::{lineage}::{request.name}"
        has_trigger = request.replacement_trigger.WhichOneof("kind")
        resource = Resource(
            urn,
            request.type,
            request.name,
            frozenset({*request.dependencies, request.parent, request.provider.rpartition("::")[0]} - {""}),
            to_wire(json_format.MessageToDict(request.object)),
            protect=request.protect,
            retain=request.retainOnDelete,
            delete_before_replace=request.deleteBeforeReplace,
            trigger=_as_pulumi_sends(json_format.MessageToDict(request.replacement_trigger)) if has_trigger else None,
            replace_with=tuple(request.replace_with),
            replace_on_changes=tuple(request.replaceOnChanges),
            aliases=(*request.aliasURNs, *(alias.urn for alias in request.aliases)),
        )
        self.declared.append(resource)
        response = resource_pb2.RegisterResourceResponse(urn=urn, id="id" if request.custom else "")
        if request.type == resources.Preflight.token and self._preflight_outputs:
            response.object.update(json.loads(self._preflight_outputs))
        else:
            response.object.CopyFrom(request.object)
        return response


class Program:
    """Making one runs `prepare`, and raises what that raises."""

    def __init__(self, stack, root, config, options):
        self._stack, self._root, self._settings = stack, root, StackSettings.model_validate(config)
        self._options = options
        real = planning.prepare

        def prepare(*arguments, **options):
            self._prepared = real(*arguments, **options)
            raise _EnoughError

        def start():
            settings.configure(settings.Settings(project=PROJECT, stack=stack))
            self._build(prepare)

        contextvars.Context().run(start)
        described = repr((stack, config, options, self._prepared)).replace(str(root), "")
        self._digest = hashlib.sha256(described.encode()).digest()

    def _build(self, prepare):
        with chdir(self._root), patch.object(planning, "prepare", prepare), suppress(_EnoughError):
            GpuPlatform("gpu", self._settings, opts=ResourceOptions(**self._options))

    def head(self):
        """Preflight, after its parents."""
        real = resources.Preflight.__init__

        def declare_and_stop(*arguments, **options):
            real(*arguments, **options)
            raise _EnoughError

        with patch.object(resources.Preflight, "__init__", declare_and_stop):
            return self.graph("")

    def graph(self, preflight_outputs):
        """Every resource, each after all that it needs."""
        key = self._digest, preflight_outputs
        if key not in _declared:
            recorder = _Recorder(self._stack, preflight_outputs)
            contextvars.Context().run(asyncio.run, self._declare(recorder))
            _declared[key] = tuple(recorder.declared)
        return _declared[key]

    async def _declare(self, recorder):
        asyncio.get_running_loop().set_default_executor(SerialPool())
        mocks.set_mocks(None, PROJECT, self._stack, preview=False, monitor=recorder)
        self._build(lambda *_, **__: self._prepared)
        await wait_for_rpcs()


def layers(members):
    """As Pulumi sorts deletions: only edges between the members count. The first layer needs no other."""
    left, found = sorted(members, key=lambda each: each.urn), []
    while left:
        urns = {each.urn for each in left}
        found.append([each for each in left if urns.isdisjoint(each.needs)])
        assert found[-1], "The resources depend on each other in a circle."
        left = [each for each in left if not urns.isdisjoint(each.needs)]
    return found
