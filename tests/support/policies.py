"""Admission policies that a cluster's owner would set."""

from contextlib import contextmanager

from gpu_lifecycle.cluster.transport import ApiError
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import Ref
from tests.support import objects
from tests.support.clusters import eventually

CRITICAL = ("system-node-critical", "system-cluster-critical")
_CANARY = "canary"


@contextmanager
def pod_policy(box, name, namespace, expression, reason="Invalid"):
    """For the length of the block, the pods of one namespace must meet the CEL expression."""
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}
    checks = [
        {"expression": f"object.metadata.name != '{_CANARY}'"},
        {"expression": expression, "message": "not on this cluster", "reason": reason},
    ]
    policy = kinds.ADMISSION_POLICY.new(
        name, spec={"matchConstraints": {"resourceRules": [rule]}, "validations": checks}
    )
    scope = {"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}}}
    binding = kinds.ADMISSION_POLICY_BINDING.new(
        name, spec={"policyName": name, "validationActions": ["Deny"], "matchResources": scope}
    )

    def is_in_force():
        try:
            box.cluster.create(objects.pod(_CANARY, namespace), dry_run=True)
        except ApiError as error:
            return f"'{name}'" in str(error)
        return False

    made = [Ref.of(box.create(obj)) for obj in (policy, binding)]
    eventually("the policy to be in force", is_in_force)
    yield
    box.remove(*made)
    eventually("the policy to be lifted", lambda: not is_in_force())
