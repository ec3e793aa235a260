"""This module says which cluster a stack belongs to. Its records go in Pulumi's state: they are a stored format."""

import os
from typing import Any, ClassVar

from pydantic import BaseModel, ConfigDict, Field, SerializerFunctionWrapHandler, model_serializer
from pydantic.alias_generators import to_camel

from gpu_lifecycle.model.objects import Obj

# `rebind` adds this to every guard in state: the UID of the cluster that the next `up` may move to.
REBOUND_TO = "reboundTo"


class Stored(BaseModel):
    """This is the base of records kept in Pulumi's state. New fields need defaults, so that old state opens."""

    model_config = ConfigDict(alias_generator=to_camel, populate_by_name=True, frozen=True, hide_input_in_errors=True)
    # Keys that are stored only when set, so that they change no resource of a stack that does not use them.
    sparse: ClassVar[tuple[str, ...]] = ()

    @model_serializer(mode="wrap")
    def _without_unset(self, serialize: SerializerFunctionWrapHandler) -> dict[str, Any]:
        return {key: value for key, value in serialize(self).items() if value or key not in self.sparse}

    def to_state(self) -> Obj:
        return self.model_dump(mode="json", by_alias=True)


class Connection(Stored):
    """A connection says where to find credentials. An empty context means the pod's own service account."""

    sparse = ("text",)
    context: str = ""
    kubeconfig: str = ""
    text: str = Field(default="", repr=False)  # A kubeconfig's content, in place of its path. State encrypts it.

    @property
    def name(self) -> str:
        return self.context or "in-cluster"


class ClusterTarget(Stored):
    """A target binds a stack to one cluster: how to connect to it, and the UID that it must have."""

    sparse = ("deleteUnreachable",)
    stack: str  # The marker of the objects.
    connection: Connection
    cluster_uid: str
    backup_dir: str = ""
    delete_unreachable: bool = False

    @property
    def forgets_unreachable(self) -> bool:
        """Whether a delete may drop a resource from state if the cluster cannot be reached, as in pulumi-kubernetes."""
        return self.delete_unreachable or os.environ.get("PULUMI_K8S_DELETE_UNREACHABLE") == "true"
