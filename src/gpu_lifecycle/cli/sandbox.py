"""This module defines the `sandbox up`, `sandbox down` and `demo` commands."""

import click

from gpu_lifecycle.cli import common
from gpu_lifecycle.toolchain.tools import CONTROL_PLANES, DEFAULT_CONTROL_PLANE, ETCD, FOR_DEMO, KUEUE

_name_option = click.option("--name", default="default", show_default=True, help="Several sandboxes can run at once.")


@click.group()
def sandbox() -> None:
    """A local cluster: a real control plane with simulated GPU nodes."""


@sandbox.command()
@_name_option
@click.option("--nodes", default="cpu,nvidia,nvidia", show_default=True, help="Each node's type: cpu, nvidia or amd.")
@click.option(
    "--kubernetes",
    type=click.Choice(list(CONTROL_PLANES)),
    default=DEFAULT_CONTROL_PLANE,
    show_default=True,
    help="The control plane's version.",
)
@click.option("--real-kueue", is_flag=True, help="Run the real Kueue controller in place of its stand-in.")
@common.output_option
def up(name: str, nodes: str, kubernetes: str, real_kueue: bool, output: str) -> None:
    """Start a sandbox, which runs until `sandbox down`."""
    from gpu_lifecycle.sandbox.handle import Sandbox
    from gpu_lifecycle.sandbox.nodes import parse_nodes
    from gpu_lifecycle.sandbox.supervisor import Options
    from gpu_lifecycle.toolchain.install import install_missing

    with common.reporting(output) as result:
        box = Sandbox.named(name)
        options = Options(nodes=parse_nodes(nodes), kubernetes=kubernetes, real_kueue=real_kueue, detached=True)
        install_missing([ETCD, CONTROL_PLANES[kubernetes], *([KUEUE] if real_kueue else [])])
        box.start(options)
        result.update(kubeconfig=str(box.kubeconfig), context=box.context)
        if output == "text":
            common.tell(f"Sandbox {name} runs.\n  kubeconfig: {box.kubeconfig}\n  context: {box.context}")


@sandbox.command()
@_name_option
def down(name: str) -> None:
    """End a sandbox's processes and delete its files."""
    from gpu_lifecycle.sandbox.handle import Sandbox

    with common.reporting():
        box = Sandbox.named(name)
        existed = box.exists
        box.stop()
        common.tell(f"Sandbox {name} is gone." if existed else f"There is no sandbox {name}.")


@click.command()
def demo() -> None:
    """Show the whole lifecycle on a throwaway sandbox."""
    from gpu_lifecycle.automation.demo import run_demo
    from gpu_lifecycle.toolchain.install import install_missing

    with common.reporting():
        install_missing(FOR_DEMO)
        run_demo(common.tell)
