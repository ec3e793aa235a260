"""This is an operator that the catalog does not know, and a resource that its finalizer holds."""

from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import Kind, Ref
from tests.fake import addons

WIDGET = Kind("example.com", "Widget", "v1")
FINALIZER = "example.com/cleanup"
CRD = kinds.CRD.named("widgets.example.com")
OPERATOR = kinds.DEPLOYMENT.named("operator", "widgets")
TEAM = kinds.NAMESPACE.named("team")


def role(name, group=WIDGET.group, resources=("*",), verbs=("get", "list", "watch", "update")):
    return kinds.CLUSTER_ROLE.new(name, rules=[{"apiGroups": [group], "resources": [*resources], "verbs": [*verbs]}])


def binding(name, subject, role_name="", namespace=""):
    kind = kinds.ROLE_BINDING if namespace else kinds.CLUSTER_ROLE_BINDING
    reference = {"apiGroup": kind.group, "kind": "ClusterRole", "name": role_name or name}
    return kind.new(name, namespace, roleRef=reference, subjects=[subject])


def account(name, namespace):
    return {"kind": "ServiceAccount", "name": name, "namespace": namespace}


def running(name, namespace, kind=kinds.DEPLOYMENT, **container):
    container = {"name": "main", "image": f"example.com/acme/{name}:v1", **container}
    return addons.workload(kind, name, namespace, container, serviceAccountName=name)


def operator(kind=WIDGET, namespace=OPERATOR.namespace, **container):
    """Its CRD is left out. Nothing on the fake finalizes for it."""
    name = OPERATOR.name
    return [role(name, kind.group), binding(name, account(name, namespace)), running(name, namespace, **container)]


def resource(fake, kind=WIDGET, finalizer=FINALIZER, name="first", **fields):
    fake.kubectl_apply([kind.new(name, TEAM.name, metadata={"finalizers": [finalizer]}, **fields)])
    return Ref.of(fake.get(kind.named(name, TEAM.name)))
