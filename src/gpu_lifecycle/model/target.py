"""Where a stack lives. Every provider keeps one of these in state, so its fields are a stored format."""

from pydantic import BaseModel, ConfigDict
from pydantic.alias_generators import to_camel

from gpu_lifecycle.model.objects import Obj


class Stored(BaseModel):
    """A record that goes through Pulumi state. New fields need defaults, so that old state still opens."""

    model_config = ConfigDict(alias_generator=to_camel, populate_by_name=True, frozen=True)

    def to_state(self) -> Obj:
        return self.model_dump(mode="json", by_alias=True)


class Connection(Stored):
    """How to find credentials. An empty context means the pod's own service account."""

    context: str = ""
    kubeconfig: str = ""

    @property
    def name(self) -> str:
        return self.context or "in-cluster"


class ClusterTarget(Stored):
    stack: str
    connection: Connection
    cluster_uid: str
    backup_dir: str = ""
