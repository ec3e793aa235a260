"""The whole Pulumi program for a project that keeps its settings in stack files."""

from pathlib import Path

import pulumi

from gpu_components import shortcuts
from gpu_components.interrupts import hide_interrupts
from gpu_components.platform import GpuPlatform
from gpu_lifecycle.model.errors import LifecycleError
from gpu_lifecycle.model.memory import collect_rarely
from gpu_lifecycle.model.progress import record_error
from gpu_lifecycle.model.text import printable
from gpu_lifecycle.program.project import Project
from gpu_lifecycle.program.stackfile import engine_config, load_settings


def run() -> GpuPlatform:
    """Build the platform from the stack's `gpu-lifecycle:` settings, and export its outputs."""
    collect_rarely()
    hide_interrupts()
    shortcuts.drop_unseen_debug_log()
    try:
        settings, secrets = load_settings(Project.around(Path.cwd()), pulumi.get_stack(), engine_config())
    except LifecycleError as error:
        record_error(error)
        raise pulumi.RunError(printable(str(error))) from None
    shortcuts.start_dynamic_providers()
    platform = GpuPlatform("gpu", settings, secrets=secrets)
    pulumi.export("addons", platform.addons)
    pulumi.export("namespaces", platform.namespaces)
    pulumi.export("clusterUid", platform.cluster_uid)
    shortcuts.begin_registrations()
    return platform
