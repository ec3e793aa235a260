"""This module defines the `sandbox up`, `sandbox down` and `demo` commands."""

import click

from gpu_lifecycle.cli import common
from gpu_lifecycle.toolchain.tools import CONTROL_PLANES, DEFAULT_CONTROL_PLANE, ETCD, FOR_DEMO, KUEUE, NFD_MASTER

_name_option = click.option(
    "--name",
    default="default",
    show_default=True,
    help="Use the sandbox with this name. Several sandboxes can run at once.",
)


@click.group()
def sandbox() -> None:
    """Start and stop a local test cluster.

    A sandbox is a real Kubernetes control plane with simulated GPU nodes and pods. It needs no container runtime and
    no GPU.
    """


@sandbox.command()
@_name_option
@click.option(
    "--nodes",
    default="cpu,nvidia,nvidia",
    show_default=True,
    help="Simulate one node for each entry of this comma-separated list. An entry is cpu, nvidia or amd.",
)
@click.option(
    "--kubernetes",
    type=click.Choice(list(CONTROL_PLANES)),
    default=DEFAULT_CONTROL_PLANE,
    show_default=True,
    help="Run this version of the Kubernetes control plane.",
)
@click.option("--real-kueue", is_flag=True, help="Run the real Kueue controller in place of the simulated one.")
@click.option("--real-nfd", is_flag=True, help="Run the real nfd-master in place of the simulated one.")
@common.output_option
def up(name: str, nodes: str, kubernetes: str, real_kueue: bool, real_nfd: bool, output: str) -> None:
    """Start a sandbox, and print its kubeconfig path.

    It keeps running in the background until `sandbox down`.
    """
    from gpu_lifecycle.sandbox.handle import Sandbox
    from gpu_lifecycle.sandbox.nodes import parse_nodes
    from gpu_lifecycle.sandbox.supervisor import Options
    from gpu_lifecycle.toolchain.install import install_missing

    with common.reporting(output) as result:
        box = Sandbox.named(name)
        options = Options(
            nodes=parse_nodes(nodes), kubernetes=kubernetes, real_kueue=real_kueue, real_nfd=real_nfd, detached=True
        )
        real = [tool for tool, is_wanted in ((KUEUE, real_kueue), (NFD_MASTER, real_nfd)) if is_wanted]
        install_missing([ETCD, CONTROL_PLANES[kubernetes], *real])
        box.start(options)
        result.update(kubeconfig=str(box.kubeconfig), context=box.context)
        if output == "text":
            common.tell(f"Sandbox {name} runs.\n  kubeconfig: {box.kubeconfig}\n  context: {box.context}")


@sandbox.command()
@_name_option
def down(name: str) -> None:
    """Stop a sandbox and delete its files."""
    from gpu_lifecycle.sandbox.handle import Sandbox

    with common.reporting():
        box = Sandbox.named(name)
        existed = box.exists
        box.stop()
        common.tell(f"Sandbox {name} is gone." if existed else f"There is no sandbox {name}.")


@click.command()
def demo() -> None:
    """Show an install and a teardown on a temporary local cluster.

    It needs no cluster, container runtime or GPU, and first installs the tools that are missing.
    """
    from gpu_lifecycle.automation.demo import run_demo
    from gpu_lifecycle.toolchain.install import install_missing

    with common.reporting():
        install_missing(FOR_DEMO)
        run_demo(common.tell)
