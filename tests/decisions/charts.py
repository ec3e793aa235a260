"""A small operator that no catalog entry describes, and hooks for it."""

from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.objects import Kind, Ref
from tests.fake import addons
from tests.fake.fields import merged

HOME = "widgets"
WIDGET, GADGET = (Kind("toys.example.org", name) for name in ("Widget", "Gadget"))
FINALIZER = "toys.example.org/cleanup"
CONTROLLER = kinds.DEPLOYMENT.named("widgets", HOME)


def rbac(name, *rules, namespace=HOME):
    """Each rule is a group, a plural and a verb."""
    listed = [{"apiGroups": [group], "resources": [plural], "verbs": [verb]} for group, plural, verb in rules]
    role = {"apiGroup": kinds.ROLE.group, "kind": "ClusterRole", "name": name}
    subjects = [{"kind": "ServiceAccount", "name": name, "namespace": namespace}]
    return [
        kinds.SERVICE_ACCOUNT.new(name, namespace),
        kinds.CLUSTER_ROLE.new(name, rules=listed),
        kinds.CLUSTER_ROLE_BINDING.new(name, roleRef=role, subjects=subjects),
    ]


def deployment(name, namespace=HOME, tag="1.0.0", **spec):
    container = {"name": "manager", "image": f"registry.example/{name}/operator:{tag}"}
    return addons.workload(kinds.DEPLOYMENT, name, namespace, container, serviceAccountName=name, **spec)


def widgets(tag="1.0.0", **spec):
    return [
        addons.crd(WIDGET, "Namespaced"),
        *rbac("widgets", (WIDGET.group, "widgets", "update")),
        deployment("widgets", tag=tag, **spec),
        addons.service("widgets", HOME, "widgets"),
        addons.webhooks(kinds.VALIDATING_WEBHOOKS, "widgets", ("widgets", HOME), (WIDGET.group, ["widgets"])),
    ]


def plain(name, *more):
    return [kinds.SERVICE_ACCOUNT.new(name, name), deployment(name, name), *more]


def annotated(obj, **annotations):
    """Each keyword is the end of one of Helm's annotations, with `_` for `-`."""
    named = {f"helm.sh/{key.replace('_', '-')}": value for key, value in annotations.items()}
    return merged(obj, {"metadata": {"annotations": named}})


def hook_job(name, events, *arguments, account="default", **annotations):
    container = {"name": "hook", "image": "registry.example/tools/hook:1", "args": list(arguments)}
    pod = {"restartPolicy": "Never", "containers": [container], "serviceAccountName": account}
    return annotated(kinds.JOB.new(name, HOME, spec={"template": {"spec": pod}}), hook=events, **annotations)


def certificate_hook(*arguments):
    """Its Job makes the Secret `serving`."""
    account = [annotated(obj, hook="pre-install") for obj in rbac("certs", ("", "secrets", "create"))]
    return [*account, hook_job("certs", "pre-install", "--secret-name=serving", *arguments, account="certs")]


def job(name):
    return kinds.JOB.named(name, HOME)


def hold(fake, obj, *finalizers):
    return fake.patch(Ref.of(obj), {"metadata": {"finalizers": list(finalizers)}})
