"""A test can put the fake cluster in the states that a real one reaches only by accident."""

import pytest

from gpu_lifecycle.model import kinds, releases
from gpu_lifecycle.model.objects import Kind, Ref, dig, holds
from gpu_lifecycle.model.ownership import INSTALL_LABEL
from tests.fake import addons
from tests.fake.acts import owner_reference
from tests.fake.served import AGGREGATED_KINDS
from tests.support.objects import api_service, job


def test_an_aggregated_kind_is_served_only_while_its_backend_is_ready(fake):
    kind, backend = Kind("teams.example", "Team"), kinds.DEPLOYMENT.named("api", "default")
    api = api_service(kind.group, "api", "default")
    api["metadata"]["annotations"] = {AGGREGATED_KINDS: kind.name}
    server = addons.workload(kinds.DEPLOYMENT, "api", "default", {"name": "api", "image": "api"})
    team = fake.create(server, addons.service("api", "default", "api"), api, kind.new("a"))
    owned = fake.create(kinds.SECRET.new("a", "default", metadata={"ownerReferences": [owner_reference(team)]}))
    fake.break_pods(backend)
    assert kind not in fake.cluster.rediscover()
    assert fake.get(Ref.of(owned))
    fake.mend_pods(backend)
    assert fake.cluster.get(Ref.of(team))


def test_a_pod_with_an_unpullable_image_never_starts(fake):
    fake.kubectl_apply(addons.kueue(image="unpullable/kueue"))
    [pod] = fake.all(kinds.POD)
    assert dig(pod["status"]["containerStatuses"][0], "state", "waiting", "reason") == "ImagePullBackOff"
    assert not fake.all(kinds.LEASE)


def test_a_helm_install_has_a_record_with_its_status_and_hooks(fake):
    hook = job("cleanup")
    hook["metadata"]["annotations"] = {releases.HOOK: "pre-delete"}
    fake.helm_install(addons.nfd(), "nfd", "node-feature-discovery", status="uninstalling", hooks=[hook])
    [record] = filter(releases.is_record, fake.all(kinds.SECRET))
    assert releases.status_of(record) == "uninstalling"
    assert releases.decode(record)["hooks"][0]["events"] == ["pre-delete"]


def hook(*command, events="pre-install"):
    made = job("init")
    made["metadata"]["annotations"] = {releases.HOOK: events}
    made["spec"]["template"]["spec"]["containers"][0]["command"] = list(command)
    return made


@pytest.mark.parametrize(
    ("command", "events", "made"),
    [
        ("gen --secret a --secret-namespace b", "pre-install", ["a"]),
        ("create --secret-name=a --tls-secretName=b", "pre-install,pre-upgrade", ["a", "b"]),
        ("create --secret=$(NAME) --secret /etc/token", "post-install", []),
        ("remove --secret a", "post-delete", []),
    ],
)
def test_a_hook_makes_the_secrets_that_its_command_line_names(fake, command, events, made):
    assert holds(fake.create(hook(*command.split(), events=events)), "Complete")
    assert [each["metadata"]["name"] for each in fake.all(kinds.SECRET)] == made


@pytest.mark.parametrize(("reason", "has_failed"), [("Error", True), ("ImagePullBackOff", False)])
def test_a_broken_hook_fails_or_hangs_and_its_pod_has_a_log(fake, reason, has_failed):
    ref = kinds.JOB.named("init", "default")
    fake.break_pods(ref, reason)
    fake.set_log(ref, "first\nlast\n")
    live = fake.create(hook("gen", "--secret", "a"))
    assert (holds(live, "Failed"), holds(live, "Complete"), fake.all(kinds.SECRET)) == (has_failed, False, [])
    [pod] = fake.all(kinds.POD)
    path = f"/api/v1/namespaces/default/pods/{Ref.of(pod).name}/log"
    assert fake.cluster.transport.text(path, {"tailLines": "1"}) == "last\n"


@pytest.mark.parametrize("labels", [{INSTALL_LABEL: "api"}, {}])
def test_only_a_stacks_pod_injects_its_authority(fake, labels):
    server = addons.workload(kinds.DEPLOYMENT, "api", "default", {"name": "api", "image": "api"})
    server["metadata"]["labels"] = labels
    hooks = addons.webhooks(kinds.VALIDATING_WEBHOOKS, "api", ("api", "default"), ("", ["secrets"]))
    del hooks["webhooks"][0]["clientConfig"]["caBundle"]
    live = fake.create(server, addons.service("api", "default", "api"), hooks)
    assert ("caBundle" in live["webhooks"][0]["clientConfig"]) == bool(labels)
