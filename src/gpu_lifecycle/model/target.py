"""This module says which cluster a stack belongs to. Its records go in Pulumi's state: they are a stored format."""

from pydantic import BaseModel, ConfigDict
from pydantic.alias_generators import to_camel

from gpu_lifecycle.model.objects import Obj


class Stored(BaseModel):
    """This is the base of records kept in Pulumi's state. New fields need defaults, so that old state opens."""

    model_config = ConfigDict(alias_generator=to_camel, populate_by_name=True, frozen=True)

    def to_state(self) -> Obj:
        return self.model_dump(mode="json", by_alias=True)


class Connection(Stored):
    """A connection says where to find credentials. An empty context means the pod's own service account."""

    context: str = ""
    kubeconfig: str = ""

    @property
    def name(self) -> str:
        return self.context or "in-cluster"


class ClusterTarget(Stored):
    """A target binds a stack to one cluster: how to connect to it, and the UID that it must have."""

    stack: str
    connection: Connection
    cluster_uid: str
    backup_dir: str = ""
