"""This module runs Helm, which only ever fetches and renders: it is given no cluster."""

import json
import os
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from gpu_lifecycle.charts.capabilities import confined, with_plain_versions
from gpu_lifecycle.model.errors import ConfigError, ToolError
from gpu_lifecycle.model.objects import Obj
from gpu_lifecycle.toolchain.locate import program
from gpu_lifecycle.toolchain.tools import HELM

_DEADLINE_SECONDS = 180


@dataclass(frozen=True)
class Capabilities:
    """Capabilities are what a chart may know of the cluster, as in Helm's `.Capabilities`."""

    kube_version: str
    api_versions: Sequence[str]  # With none, as when there is no cluster to ask, a chart sees Helm's own list.


def run_helm(arguments: Sequence[str], failure: str, advice: str, stdin: str = "") -> str:
    environment = {key: value for key, value in os.environ.items() if not key.startswith("HELM_KUBE")}
    try:
        done = subprocess.run(
            [program(HELM), *arguments],
            input=stdin,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=_DEADLINE_SECONDS,
            env={**environment, "KUBECONFIG": os.devnull, "HELM_DEBUG": "false"},
        )
    except subprocess.TimeoutExpired:
        raise ConfigError(f"{failure}: Helm did not finish in {_DEADLINE_SECONDS} s. {advice}") from None
    except OSError as error:
        raise ToolError(f"{failure}: Helm cannot be started: {error.strerror}.") from error
    if done.returncode:
        reason = done.stderr.rpartition("Error: ")[2].partition("\n\nUse --debug")[0].strip()
        raise ConfigError(f"{failure}: {reason}\n{advice}")
    return done.stdout


def template(chart: Path, release: str, namespace: str, values: Obj, capabilities: Capabilities) -> str:
    options = [f"--namespace={namespace}", "--include-crds", "--skip-tests"]
    options.append(f"--kube-version={capabilities.kube_version}")
    # Each API has an argument of its own, as Linux allows only 128 KiB for one.
    options += [f"--api-versions={name}" for name in capabilities.api_versions]
    with confined(chart.absolute(), capabilities.api_versions) as source:
        # Values go by standard input: they can hold secrets, and arguments are public.
        rendered = run_helm(
            ["template", release, str(source), *options, "--values=-"],
            f"Helm could not render {release}",
            "Check the add-on's chart and values.",
            json.dumps(values, ensure_ascii=False),
        )
    return with_plain_versions(rendered)
