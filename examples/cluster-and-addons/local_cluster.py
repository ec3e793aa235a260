"""A sandbox as a Pulumi resource. It stands where a real program has `eks.Cluster` or the like."""

import uuid
from pathlib import Path

import pulumi
from pulumi import dynamic

from gpu_lifecycle.sandbox.handle import Sandbox
from gpu_lifecycle.sandbox.supervisor import Options


class LocalClusterProvider(dynamic.ResourceProvider):
    def create(self, props):
        folder = f".sandboxes/{uuid.uuid4().hex[:8]}"
        sandbox = Sandbox(Path(folder))
        sandbox.start(Options(nodes=props["nodes"], detached=True))
        return dynamic.CreateResult(folder, {**props, "kubeconfig": sandbox.kubeconfig.read_text()})

    def diff(self, _id, olds, news):
        is_changed = olds["nodes"] != news["nodes"]
        return dynamic.DiffResult(is_changed, replaces=["nodes"] if is_changed else [])

    def delete(self, folder, props):
        Sandbox(Path(folder)).stop()


class LocalCluster(dynamic.Resource):
    kubeconfig: pulumi.Output[str]

    def __init__(self, name, nodes):
        secret = pulumi.ResourceOptions(additional_secret_outputs=["kubeconfig"])
        super().__init__(LocalClusterProvider(), name, {"nodes": nodes, "kubeconfig": None}, secret)
