"""Every kind of source gives the same objects, through the real Helm."""

import gzip
import hashlib
import io
import shutil
import subprocess
import tarfile
from dataclasses import replace

import pytest

from gpu_lifecycle.catalog import CATALOG
from gpu_lifecycle.charts.fetch import locate_chart
from gpu_lifecycle.charts.helm import Capabilities, template
from gpu_lifecycle.charts.render import render
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.errors import ConfigError
from gpu_lifecycle.model.objects import Ref
from gpu_lifecycle.model.settings import AddonSettings
from gpu_lifecycle.toolchain.locate import program
from gpu_lifecycle.toolchain.tools import HELM
from tests.support.plans import plan_of
from tests.support.sources import BOMB, SAMPLES, sample, samples

CLUSTER = Capabilities("v1.31.4", ["example.com/v1", "example.com/v1/Gadget"])


@pytest.fixture
def rendered(tmp_path, empty_cache):
    def objects_of(addon="kueue", **settings):
        result = render(addon, AddonSettings(**settings), {}, CLUSTER, tmp_path)
        return result.version, {Ref.of(item.obj): item.obj for item in result.chart_objects}

    return objects_of


@pytest.fixture
def archive(tmp_path, server, empty_cache):
    subprocess.run([program(HELM), "package", SAMPLES["kueue"]], cwd=tmp_path, check=True, capture_output=True)
    server.publish_chart(tmp_path / "kueue-0.17.0.tgz", "kueue", "0.17.0")
    return tmp_path / "kueue-0.17.0.tgz"


def test_all_sources_agree(rendered, archive, server, tmp_path):
    expected = rendered(chart=str(SAMPLES["kueue"]))
    (tmp_path / "out").mkdir()
    (tmp_path / "out/kueue.yaml").write_text(template(archive, "kueue", "kueue-system", {}, CLUSTER))
    digest = "sha256:" + hashlib.sha256(archive.read_bytes()).hexdigest()

    assert expected[0] == "0.17.0"
    assert kinds.DEPLOYMENT.named("kueue-controller-manager") in expected[1]
    assert rendered(chart=archive.name, digest=digest) == expected
    assert rendered(repo=f"{server.url}/charts", version="v0.17.0", digest=digest) == expected
    assert rendered(repo=f"oci://{server.host}/mirror", version="0.17.0") == expected
    assert rendered(chart=f"oci://{server.host}/mirror/kueue", version="0.17.0", digest=digest) == expected
    assert rendered(manifests="out") == rendered(manifests="out/kueue.yaml") == expected


def test_a_fetched_chart_needs_no_server_again(rendered, archive, server):
    first = rendered(repo=f"{server.url}/charts", version="0.17.0")
    server.files.clear()
    assert rendered(repo=f"{server.url}/charts", version="0.17.0") == first


@pytest.fixture
def moved_chart(tmp_path, server, empty_cache):
    """A function that fetches a version of NFD's chart and says where from. Both of NFD's addresses are our server."""
    chart = replace(CATALOG["nfd"].chart, repo=f"oci://{server.host}/mirror", former_repo=f"{server.url}/charts")
    entry = replace(CATALOG["nfd"], chart=chart)

    def fetch(version, **settings):
        server.requests.clear()
        chart = locate_chart(entry, AddonSettings(version=version, **settings), tmp_path, ())
        return chart.read_bytes(), {path.split("/")[1] for path, _ in server.requests}

    return fetch


def publish_nfd(server, folder, version):
    package = [program(HELM), "package", SAMPLES["nfd"], f"--version={version}"]
    subprocess.run(package, cwd=folder, check=True, capture_output=True)
    archive = folder / f"node-feature-discovery-{version}.tgz"
    server.publish_chart(archive, "node-feature-discovery", version)
    return archive.read_bytes()


def test_nfd_comes_from_its_registry_in_the_versions_that_are_there(moved_chart, server, tmp_path):
    assert CATALOG["nfd"].chart.repo.startswith("oci://")
    for version, source in (("0.17.4", "charts"), ("0.18.0", "v2")):
        published = publish_nfd(server, tmp_path, version)
        assert moved_chart(version) == (published, {source})


def test_what_fits_only_nfds_former_repository_still_works(moved_chart, server, tmp_path):
    published = publish_nfd(server, tmp_path, "0.18.3")
    moved_chart("0.18.3", repo=f"{server.url}/charts")
    assert moved_chart("0.18.3") == (published, set()), "what is cached from there"

    repacked = gzip.compress(gzip.decompress(publish_nfd(server, tmp_path, "0.19.0")), compresslevel=1)
    server.files["/charts/node-feature-discovery-0.19.0.tgz"] = repacked
    assert moved_chart("0.19.0", digest=hashlib.sha256(repacked).hexdigest())[0] == repacked
    with pytest.raises(ConfigError, match=r"(?s)oci://.*not the pinned.*/charts.*not the pinned"):
        moved_chart("0.19.0", digest="0" * 64)

    server.files = {path: content for path, content in server.files.items() if not path.startswith("/v2/")}
    assert moved_chart("0.19.0")[0] == repacked
    with pytest.raises(ConfigError, match="Could not fetch"):
        moved_chart("0.19.0", repo=f"oci://{server.host}/mirror")


def test_what_is_wrong_with_a_source_is_named(rendered, archive, server, tmp_path):
    (tmp_path / "empty.yaml").write_text("# nothing\n")
    cases = [
        ({"repo": f"{server.url}/charts", "version": "0.99.0"}, "Could not fetch chart kueue 0.99.0"),
        ({"repo": f"oci://{server.host}/mirror", "version": "0.99.0"}, "Could not fetch chart oci://"),
        ({"repo": f"{server.url}/charts", "version": "0.17.0", "digest": "0" * 64}, "not the pinned"),
        ({"chart": archive.name, "version": "0.16.0"}, "says 0.16.0, but the source is 0.17.0"),
        ({"chart": "empty.yaml"}, "is not a Helm chart"),
        ({"chart": str(SAMPLES["nfd"])}, "List that add-on under the name `nfd`"),
        ({"manifests": "empty.yaml"}, "contains no workload"),
        ({"chart": archive.name, "valuesFiles": ["absent.yaml"]}, "Cannot read"),
    ]
    for settings, message in cases:
        with pytest.raises(ConfigError, match=message):
            rendered(**settings)


def test_helm_gets_the_clusters_version_and_apis_and_the_merged_values(rendered, tmp_path):
    chart = shutil.copytree(SAMPLES["kueue"], tmp_path / "chart")
    (chart / "templates/seen.yaml").write_text(
        "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: seen}\ndata:\n"
        "  version: {{ .Capabilities.KubeVersion.Version }}\n"
        '  gadgets: "{{ .Capabilities.APIVersions.Has "example.com/v1/Gadget" }}"\n'
        "  values: {{ toJson .Values.mine | quote }}\n"
    )
    (tmp_path / "values.yaml").write_text("mine: {a: file, b: file}\n")

    _, objects = rendered(chart="chart", valuesFiles=["values.yaml"], values={"mine": {"b": "$(x), 'y' é"}})

    values = """{"a":"file","b":"$(x), 'y' é"}"""
    assert objects[kinds.CONFIG_MAP.named("seen")]["data"] == {
        "version": "v1.31.4",
        "gadgets": "true",
        "values": values,
    }


@pytest.mark.parametrize(
    ("member", "content", "message"),
    [
        ("kueue/../../escaped", b"x", "illegally references parent directory"),
        ("kueue/{folder}/escaped", b"x", "illegally contains absolute paths"),
        ("kueue/large", 6 * 2**20, "larger than the maximum file size 5242880"),
        ("kueue/large", 101 * 2**20, "larger than the maximum size 104857600"),
        ("kueue/values.yaml", BOMB.encode(), "excessive aliasing"),
        ("kueue/templates/bomb.yaml", BOMB.encode(), "excessive aliasing"),
    ],
    ids=["parent", "absolute", "file", "total", "values", "template"],
)
def test_an_archive_that_escapes_or_explodes_is_refused(rendered, tmp_path, member, content, message):
    files = {"kueue/Chart.yaml": b"{apiVersion: v2, name: kueue, version: 1.0.0}", member: bytes(content)}
    with tarfile.open(tmp_path / "chart.tgz", "w:gz", compresslevel=1) as packed:
        for name, data in files.items():
            header = tarfile.TarInfo(name.format(folder=tmp_path))
            header.size = len(data)
            packed.addfile(header, io.BytesIO(data))

    with pytest.raises(ConfigError, match=message):
        rendered(chart="chart.tgz")
    assert not [*tmp_path.parent.glob("escaped"), *tmp_path.rglob("escaped")]


def test_the_plan_warns_of_the_users_unknown_keys_and_shows_no_value(tmp_path):
    (tmp_path / "values.yaml").write_text("csi-driver-nfs: {driver: {nmae: hunter2}}\n")
    values = {"worker": {"certmanager": {"enabled": "hunter2"}}, "kueue.enabled": True}
    # The sample of NVIDIA's chart lacks some of the keys that are derived beside GPUStack.
    addons = {"gpustack": sample("gpustack", values=values, valuesFiles=["values.yaml"]), **samples("nvidia")}

    [finding] = [each for each in plan_of(addons, tmp_path).findings if each.id == "unknown-values"]

    assert (finding.severity, finding.addon) == ("warning", "gpustack")
    assert "For `csi-driver-nfs.driver.nmae`, did you mean `csi-driver-nfs.driver.name`?" in finding.fix
    assert "For `worker.certmanager`, did you mean `global.certmanager`?" in finding.fix
    assert "Write `kueue.enabled` as nested keys" in finding.fix
    assert "hunter2" not in str(finding.to_json())
