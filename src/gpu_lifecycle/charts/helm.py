"""This module runs Helm, which only ever fetches and renders: it is given no cluster."""

import json
import os
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from gpu_lifecycle.model.errors import ConfigError
from gpu_lifecycle.model.objects import Obj
from gpu_lifecycle.toolchain.locate import program
from gpu_lifecycle.toolchain.tools import HELM

_DEADLINE_SECONDS = 180


@dataclass(frozen=True)
class Capabilities:
    """Capabilities are what a chart may know of the cluster, as in Helm's `.Capabilities`."""

    kube_version: str
    api_versions: Sequence[str]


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
    if done.returncode:
        reason = done.stderr.rpartition("Error: ")[2].partition("\n\nUse --debug")[0].strip()
        raise ConfigError(f"{failure}: {reason}\n{advice}")
    return done.stdout


def template(chart: Path, release: str, namespace: str, values: Obj, capabilities: Capabilities) -> str:
    arguments = ["template", release, str(chart.absolute()), f"--namespace={namespace}", "--include-crds"]
    arguments += ["--skip-tests", f"--kube-version={capabilities.kube_version}"]
    arguments += [f"--api-versions={','.join(capabilities.api_versions)}"] if capabilities.api_versions else []
    # Values go by standard input: they can hold secrets, and arguments are public.
    return run_helm(
        [*arguments, "--values=-"],
        f"Helm could not render {release}",
        "Check the add-on's chart and values.",
        json.dumps(values, ensure_ascii=False),
    )
