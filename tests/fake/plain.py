"""This stands in for pulumi-kubernetes, which applies and deletes by name and compares only with Pulumi's state."""

import json

from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import Ref, annotations_of, dig
from tests.fake.store import PULUMI


class StepError(Exception):
    pass


def _manifest(text):
    return json.loads(text, parse_float=lambda number: int(float(number)) if number.endswith(".0") else float(number))


def _send(fake, method, obj, params, media):
    ref = Ref.of(obj)
    root = f"/apis/{ref.kind.api_version}" if ref.kind.group else "/api/v1"
    place = f"/namespaces/{ref.namespace}" if ref.namespace else ""
    path = f"{root}{place}/{fake.store.served(ref.kind).plural}/{ref.name}"
    body = json.dumps(obj) if method == "PATCH" else None
    response = fake.api.handle(PULUMI, method, path, params, body, {"Content-Type": media})
    if response.status >= 300 and (method, response.status) != ("DELETE", 404):
        raise StepError(f"{ref}: {response.data.decode()}")
    return fake.get(ref)


def apply(fake, inputs):
    """Returns whether the object became ready."""
    obj = _manifest(inputs)
    params = {"fieldManager": annotations_of(obj)["pulumi.com/patchFieldManager"], "force": "true"}
    live = _send(fake, "PATCH", obj, params, "application/apply-patch+yaml")
    is_awaited = live and Ref.of(obj).kind in kinds.CONTROLLERS and "pulumi.com/skipAwait" not in annotations_of(obj)
    return not is_awaited or dig(live, "status", "readyReplicas", default=0) >= live["spec"]["replicas"]


def delete(fake, inputs):
    if live := _send(fake, "DELETE", _manifest(inputs), {}, "application/json"):
        raise StepError(f"timed out waiting for {Ref.of(live)} to be deleted")
