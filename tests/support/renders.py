"""`make renders` renders the published charts that some tests and the benchmarks read."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import click

from gpu_lifecycle.catalog import CATALOG
from gpu_lifecycle.catalog.entry import Chart, Entry
from gpu_lifecycle.catalog.generic import named
from gpu_lifecycle.charts.fetch import locate_chart
from gpu_lifecycle.charts.helm import run_helm
from gpu_lifecycle.model.errors import LifecycleError
from gpu_lifecycle.model.settings import AddonSettings

FOLDER = Path(__file__).parents[2] / ".renders"
_OPTIONS = ("--include-crds", "--kube-version=1.34.3", "--skip-tests")
_NO_NFD = "-no-nfd"


@dataclass(frozen=True)
class Source:
    """A chart, and the versions to render. One that ends in `-no-nfd` has its NFD subchart turned off."""

    entry: Entry
    versions: Sequence[str]
    options: Sequence[str] = ()
    nfd_key: str = "nfd"


def _other(name, repo, namespace="", **chart):
    return named(Entry(name, chart=Chart(repo=repo, namespace=namespace, **chart)))


_PROMETHEUS = "https://prometheus-community.github.io/helm-charts"
_KAI = {"repo": "oci://ghcr.io/kai-scheduler/kai-scheduler", "former_repo": "oci://ghcr.io/nvidia/kai-scheduler"}
SOURCES: Mapping[str, Source] = {
    "nvidia-gpu-operator": Source(
        CATALOG["nvidia"],
        ["v23.9.0", "v25.3.4", "v25.10.1", "v25.10.1-no-nfd", "v26.3.3", "v26.3.3-no-nfd", "v26.7.0-no-nfd"],
    ),
    "amd-gpu-operator": Source(
        CATALOG["amd"],
        ["v1.2.0", "v1.4.1", "v1.4.1-no-nfd", "v1.5.1", "v1.5.1-no-nfd"],
        nfd_key="node-feature-discovery",
    ),
    "kueue": Source(CATALOG["kueue"], ["v0.14.8", "v0.17.0", "v0.19.2"]),
    "node-feature-discovery": Source(CATALOG["nfd"], ["v0.17.4", "v0.19.0"]),
    "csi-driver-nfs": Source(CATALOG["csi-nfs"], ["v4.13.4"]),
    "csi-driver-s3": Source(CATALOG["csi-s3"], ["v0.43.7"]),
    "cert-manager": Source(CATALOG["cert-manager"], ["v1.21.1"], ["--set=crds.enabled=true"]),
    "network-operator": Source(CATALOG["network-operator"], ["v26.4.1-no-nfd"]),
    "dra-driver-nvidia-gpu": Source(
        CATALOG["dra-driver"],
        ["v0.4.0"],
        ["--set=gpuResourcesEnabledOverride=true", "--api-versions=resource.k8s.io/v1"],
    ),
    "jobset": Source(_other("jobset", "oci://registry.k8s.io/jobset/charts", "jobset-system"), ["v0.12.0"]),
    "lws": Source(_other("lws", "oci://registry.k8s.io/lws/charts", "lws-system", version_prefix="v"), ["v0.10.0"]),
    "kai-scheduler": Source(_other("kai-scheduler", **_KAI, version_prefix="v"), ["v0.13.0"]),
    "kuberay-operator": Source(_other("kuberay-operator", "https://ray-project.github.io/kuberay-helm"), ["v1.7.0"]),
    "volcano": Source(_other("volcano", "https://volcano-sh.github.io/helm-charts", "volcano-system"), ["v1.15.1"]),
    "kube-prometheus-stack": Source(
        _other("kube-prometheus-stack", _PROMETHEUS, "monitoring"), ["v88.5.3"], ["--set=grafana.enabled=false"]
    ),
    "prometheus-adapter": Source(
        _other("prometheus-adapter", _PROMETHEUS, "monitoring"),
        ["v5.3.0"],
        ["--api-versions=apiregistration.k8s.io/v1"],
    ),
}
NAMES = [f"{folder}/{version}" for folder, source in SOURCES.items() for version in source.versions]


def render(name, repo=None):
    folder, _, version = name.partition("/")
    source = SOURCES[folder]
    chart = source.entry.chart
    settings = AddonSettings(version=version.removesuffix(_NO_NFD), repo=repo)
    archive = locate_chart(source.entry, settings, Path.cwd(), [])
    options = [f"--namespace={chart.namespace}", *_OPTIONS, *source.options]
    options += [f"--set={source.nfd_key}.enabled=false"] if version.endswith(_NO_NFD) else []
    return run_helm(["template", chart.release, str(archive), *options], "Helm could not render it", "")


@click.command()
@click.argument("names", metavar="[NAME]...", nargs=-1, type=click.Choice(NAMES))
@click.option("--repo", metavar="URL", help="A chart repository or registry to use in place of the vendors' own.")
@click.option("--into", type=click.Path(file_okay=False, path_type=Path), default=FOLDER, help="The folder to write.")
def main(names, repo, into):
    """Render the named chart versions, or all of them. A render that exists is kept."""
    failed = []
    for name in names or NAMES:
        file = into / f"{name}.yaml"
        if file.exists():
            continue
        try:
            text = render(name, repo)
        except (LifecycleError, ValueError) as error:
            click.echo(f"{name}: {error}", err=True)
            failed.append(name)
            continue
        file.parent.mkdir(parents=True, exist_ok=True)
        with click.open_file(file, "w", encoding="utf-8", atomic=True) as output:
            output.write(text)
        click.echo(f"wrote {file}")
    if failed:
        sys.exit(f"Could not render {', '.join(failed)}. The tests that need them are still skipped.")


if __name__ == "__main__":
    main()
