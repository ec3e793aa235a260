"""This module reads Kubernetes objects, which are plain dicts, and defines what identifies one."""

from base64 import b64encode
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

Obj = dict[str, Any]


@dataclass(frozen=True, order=True)
class Kind:
    """A kind is an API group and a name. The version says how to ask for it, and is no part of its identity."""

    group: str
    name: str
    version: str = field(default="v1", compare=False)

    @classmethod
    def parse(cls, api_version: str, name: str) -> "Kind":
        group, _, version = api_version.rpartition("/")
        return cls(group, name, version)

    @classmethod
    def of(cls, obj: Obj) -> "Kind":
        return cls.parse(obj["apiVersion"], obj["kind"])

    @classmethod
    def from_key(cls, key: str) -> "Kind":
        name, _, group = key.partition(".")
        return cls(group, name, "")

    @property
    def api_version(self) -> str:
        return f"{self.group}/{self.version}" if self.group else self.version

    @property
    def key(self) -> str:
        return f"{self.name}.{self.group}" if self.group else self.name

    def named(self, name: str, namespace: str = "") -> "Ref":
        return Ref(self, namespace, name)

    def new(self, name: str, namespace: str = "", **fields: Any) -> Obj:
        metadata = {"name": name, **({"namespace": namespace} if namespace else {})}
        metadata.update(fields.pop("metadata", {}))
        return {"apiVersion": self.api_version, "kind": self.name, "metadata": metadata, **fields}

    def among(self, objects: Iterable[Obj]) -> list[Obj]:
        return [obj for obj in objects if Kind.of(obj) == self]


@dataclass(frozen=True, order=True)
class Ref:
    """A ref identifies one object by its kind, namespace and name."""

    kind: Kind
    namespace: str
    name: str

    @classmethod
    def of(cls, obj: Obj) -> "Ref":
        return cls(Kind.of(obj), namespace_of(obj), name_of(obj))

    @classmethod
    def from_key(cls, key: str) -> "Ref":
        kind, *place = key.split("/")
        return cls(Kind.from_key(kind), place[0] if len(place) == 2 else "", place[-1])

    @property
    def key(self) -> str:
        """Name the object as Pulumi's state and its ownership marker do. This form must never change."""
        return "/".join(filter(None, (self.kind.key, self.namespace, self.name)))

    def at_any_version(self) -> "Ref":
        return Ref.from_key(self.key)

    def to_json(self) -> dict[str, str]:
        return {
            "apiVersion": self.kind.api_version,
            "kind": self.kind.name,
            "namespace": self.namespace,
            "name": self.name,
        }

    @classmethod
    def from_json(cls, data: Mapping[str, str]) -> "Ref":
        return cls(Kind.parse(data["apiVersion"], data["kind"]), data["namespace"], data["name"])

    def __str__(self) -> str:
        return f"{self.kind.name} {self.namespace + '/' if self.namespace else ''}{self.name}"


def refs(objects: Iterable[Obj]) -> tuple[Ref, ...]:
    return tuple(sorted(Ref.of(obj) for obj in objects))


def dig(value: Any, *path: str, default: Any = None) -> Any:
    for key in path:
        if not isinstance(value, dict) or value.get(key) is None:
            return default
        value = value[key]
    return value


def name_of(obj: Obj) -> str:
    return str(obj["metadata"]["name"])


def namespace_of(obj: Obj) -> str:
    return str(obj["metadata"].get("namespace") or "")


def uid_of(obj: Obj) -> str:
    return str(obj["metadata"]["uid"])


def labels_of(obj: Obj) -> dict[str, str]:
    return obj["metadata"].get("labels") or {}


def annotations_of(obj: Obj) -> dict[str, str]:
    return obj["metadata"].get("annotations") or {}


def finalizers_of(obj: Obj) -> list[str]:
    return obj["metadata"].get("finalizers") or []


def owners_of(obj: Obj) -> list[Obj]:
    return obj["metadata"].get("ownerReferences") or []


def is_owned_by(obj: Obj, owner: Obj) -> bool:
    return any(each["uid"] == uid_of(owner) for each in owners_of(obj))


def owner_ref(obj: Obj, owner: Obj) -> Ref:
    return Kind.parse(owner["apiVersion"], owner["kind"]).named(owner["name"], namespace_of(obj)).at_any_version()


def is_terminating(obj: Obj) -> bool:
    return bool(obj["metadata"].get("deletionTimestamp"))


def condition(obj: Obj, name: str) -> Obj:
    return next((c for c in dig(obj, "status", "conditions", default=[]) if c.get("type") == name), {})


def holds(obj: Obj, condition_name: str) -> bool:
    return condition(obj, condition_name).get("status") == "True"


def has_labels(obj: Obj, wanted: Mapping[str, str]) -> bool:
    return wanted.items() <= labels_of(obj).items()


def stored_data(secret: Obj) -> Obj:
    """Return a Secret's `data` as the server stores it, with its `stringData` encoded into that."""
    texts = secret.get("stringData") or {}
    return {
        **(secret.get("data") or {}),
        **{key: b64encode(str(text).encode()).decode() for key, text in texts.items()},
    }
