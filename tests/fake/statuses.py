"""The fake answers with these responses, whose errors are worded as the real API server words them."""

import json
from typing import NamedTuple


class Response(NamedTuple):
    status: int
    data: bytes
    headers: dict = {}  # noqa: RUF012 (never written)


def answer(document, status=200):
    return Response(status, json.dumps(document, separators=(",", ":")).encode())


class StatusError(Exception):
    def __init__(self, code, reason, message, details=None):
        super().__init__(message)
        status = {"kind": "Status", "apiVersion": "v1", "metadata": {}, "status": "Failure", "message": message}
        status |= {"reason": reason} if reason else {}
        status |= {} if details is None else {"details": details}
        self.response = answer({**status, "code": code}, code)


def _about(served, name):
    return {"name": name, **({"group": served.kind.group} if served.kind.group else {}), "kind": served.plural}


def not_found(served, name):
    return StatusError(404, "NotFound", f'{served.qualified} "{name}" not found', _about(served, name))


def already_exists(served, name):
    return StatusError(409, "AlreadyExists", f'{served.qualified} "{name}" already exists', _about(served, name))


def conflict(served, name, why):
    message = f'Operation cannot be fulfilled on {served.qualified} "{name}": {why}'
    return StatusError(409, "Conflict", message, _about(served, name))


def field_conflict(clashes):
    causes = [
        {"reason": "FieldManagerConflict", "message": f'conflict with "{manager}"', "field": "." + ".".join(path)}
        for manager, path in clashes
    ]
    listed = ", ".join(f"{cause['message']}: {cause['field']}" for cause in causes)
    return StatusError(409, "Conflict", f"Apply failed with {len(causes)} conflict: {listed}", {"causes": causes})


def invalid(served, name, field, why):
    details = {**_about(served, name), "kind": served.kind.name, "causes": [{"message": why, "field": field}]}
    return StatusError(422, "Invalid", f'{served.kind.key} "{name}" is invalid: {field}: {why}', details)


def forbidden(served, name, why):
    return StatusError(403, "Forbidden", f'{served.qualified} "{name}" is forbidden: {why}', _about(served, name))


def webhook_failed(name, why):
    message = f'failed calling webhook "{name}": failed to call webhook: {why}'
    return StatusError(500, "InternalError", f"Internal error occurred: {message}", {"causes": [{"message": message}]})


def conversion_failed(obj, why):
    return StatusError(500, "", f"conversion webhook for {obj['apiVersion']}, Kind={obj['kind']} failed: {why}")


UNSERVED = StatusError(404, "NotFound", "the server could not find the requested resource", {}).response
EXPIRED = StatusError(
    410, "Expired", "The provided continue parameter is too old to display a consistent list"
).response
# Outside the built-in groups, the real server answers these two in plain text.
NO_PAGE = Response(404, b"404 page not found\n")
NO_BACKEND = Response(503, b"service unavailable\n")
