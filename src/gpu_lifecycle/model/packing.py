"""This module packs a large value into one short string, since Pulumi rewrites the whole state at every step."""

import base64
import hashlib
import json
import zlib
from typing import Any


def _canonical(value: Any) -> bytes:
    return json.dumps(value, sort_keys=True, separators=(",", ":")).encode()


def pack(value: Any) -> str:
    return base64.b64encode(zlib.compress(_canonical(value))).decode()


def unpack(packed: str) -> Any:
    return json.loads(zlib.decompress(base64.b64decode(packed)))


def digest(value: Any) -> str:
    return hashlib.sha256(_canonical(value)).hexdigest()
