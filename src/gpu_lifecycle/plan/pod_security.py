"""This module tells which level of Kubernetes' Pod Security Standards a workload's pods need."""

from enum import IntEnum

from gpu_lifecycle.model.objects import Obj, dig
from gpu_lifecycle.model.workloads import containers, pod_spec

_BASELINE_CAPABILITIES = {
    *("AUDIT_WRITE", "CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "KILL", "MKNOD", "NET_BIND_SERVICE"),
    *("SETFCAP", "SETGID", "SETPCAP", "SETUID", "SYS_CHROOT"),
}
_BASELINE_SYSCTLS = {
    "kernel.shm_rmid_forced",
    *(f"net.ipv4.ip_{name}" for name in ("local_port_range", "local_reserved_ports", "unprivileged_port_start")),
    *(f"net.ipv4.tcp_{name}" for name in ("syncookies", "fin_timeout", "rmem", "wmem")),
    *(f"net.ipv4.tcp_keepalive_{name}" for name in ("time", "intvl", "probes")),
    "net.ipv4.ping_group_range",
}
_BASELINE_SELINUX_TYPES = ("", "container_t", "container_init_t", "container_kvm_t", "container_engine_t")
_RESTRICTED_VOLUMES = {
    *("name", "configMap", "csi", "downwardAPI", "emptyDir", "ephemeral", "image"),
    *("persistentVolumeClaim", "projected", "secret"),
}


class Level(IntEnum):
    """A level says how much a pod may do. A higher one admits all that a lower one does."""

    RESTRICTED = 0
    BASELINE = 1
    PRIVILEGED = 2


def level_of(workload: Obj) -> Level:
    spec = pod_spec(workload)
    shared, volumes = spec.get("securityContext", {}), spec.get("volumes", [])
    own = [container.get("securityContext", {}) for container in containers(workload)]
    if (
        any(map(spec.get, ("hostNetwork", "hostPID", "hostIPC")))
        or any("hostPath" in volume for volume in volumes)
        or any(port.get("hostPort") for container in containers(workload) for port in container.get("ports", []))
        or any(map(_exceeds_baseline, (shared, *own)))
    ):
        return Level.PRIVILEGED
    has_plain_volumes = all(volume.keys() <= _RESTRICTED_VOLUMES for volume in volumes)
    return Level.RESTRICTED if has_plain_volumes and all(_is_restricted(shared | c) for c in own) else Level.BASELINE


def _exceeds_baseline(context: Obj) -> bool:
    selinux = context.get("seLinuxOptions", {})
    return bool(
        context.get("privileged")
        or dig(context, "windowsOptions", "hostProcess")
        or context.get("procMount", "Default") != "Default"
        or not _BASELINE_CAPABILITIES.issuperset(dig(context, "capabilities", "add", default=[]))
        or not _BASELINE_SYSCTLS.issuperset(each.get("name") for each in context.get("sysctls", []))
        or "Unconfined" in (dig(context, "seccompProfile", "type"), dig(context, "appArmorProfile", "type"))
        or selinux.get("type", "") not in _BASELINE_SELINUX_TYPES
        or selinux.get("user")
        or selinux.get("role")
    )


def _is_restricted(context: Obj) -> bool:
    return bool(
        context.get("allowPrivilegeEscalation") is False
        and context.get("runAsNonRoot")
        and context.get("runAsUser") != 0
        and context.get("seccompProfile")
        and "ALL" in dig(context, "capabilities", "drop", default=[])
        and set(dig(context, "capabilities", "add", default=[])) <= {"NET_BIND_SERVICE"}
    )
