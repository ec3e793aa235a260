import os

import pytest
from hypothesis import settings

from gpu_lifecycle.sandbox.supervisor import Options

pytest.register_assert_rewrite("tests.support", "tests.fake")

from tests.support.clusters import Pool  # noqa: E402
from tests.support.stacks import Stack, heed_interrupts  # noqa: E402

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

for variable in ("GPU_LIFECYCLE_KUBECONFIG", "GPU_LIFECYCLE_ALLOW", "GPU_LIFECYCLE_BACKUP_DIR", "CI"):
    os.environ.pop(variable, None)
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # Each run starts several Pythons, which would all compile afresh.
os.environ["KUBECONFIG"] = os.devnull
heed_interrupts()


@pytest.fixture(scope="session")
def pool(tmp_path_factory):
    sandboxes = Pool(lambda: tmp_path_factory.mktemp("cluster"))
    yield sandboxes
    sandboxes.close()


@pytest.fixture
def new_box(pool):
    leases = []

    def take(**options):
        leases.append(pool.take(Options(**options)))
        return leases[-1][0]

    yield take
    for lease in leases:
        pool.give_back(lease)


@pytest.fixture
def box(new_box, request):
    """A sandbox as it was when it started. `@pytest.mark.sandbox(...)` gives its options."""
    marker = request.node.get_closest_marker("sandbox")
    return new_box(**(marker.kwargs if marker else {}))


@pytest.fixture
def old_box(new_box):
    """A sandbox on Kubernetes 1.31. `@pytest.mark.sandbox(kubernetes="1.31")` makes `box` and `stack` use one."""
    return new_box(kubernetes="1.31")


@pytest.fixture
def stack(box, tmp_path):
    return Stack(tmp_path, box.kubeconfig)


@pytest.fixture
def fake(tmp_path):
    """An in-memory cluster, which the product reaches whatever its kubeconfig says, and a virtual clock."""
    from tests.fake.cluster import fake_cluster  # Imported here, as it brings all of Pulumi with it.

    with fake_cluster(tmp_path) as cluster:
        yield cluster


@pytest.fixture
def fake_stack(fake):
    from tests.fake.engine import FakeStack

    return FakeStack(fake)
