"""A test can put the fake cluster in the states that a real one reaches only by accident."""

from gpu_lifecycle.model import kinds, releases
from gpu_lifecycle.model.objects import Kind, Ref, dig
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
