"""Preflight's decisions on identity: which marker a platform has, and whether it may pass to another cluster.

The program cannot read Pulumi's state, so it only proposes both. What state holds has the last word.
"""

from gpu_components.providers.base import Props, is_unknown, run_of
from gpu_components.providers.run import RUN
from gpu_lifecycle.cluster.binding import require_same_cluster
from gpu_lifecycle.model.errors import ConfigError
from gpu_lifecycle.model.objects import dig
from gpu_lifecycle.model.ownership import lost_stacks
from gpu_lifecycle.model.progress import record, say
from gpu_lifecycle.model.target import REBOUND_TO, Connection


def choose_marker(olds: Props, by_name: str, found: str) -> str:
    """A platform keeps its first marker through every rename. It takes another's only on request."""
    if found in lost_stacks() and not olds.get("inventory"):
        return found
    return str(dig(olds, "site", "stack") or by_name)


def require_own_identity(olds: Props, news: Props, component: str) -> None:
    """Refuse two cases in which Pulumi would delete a component's resources although the program still has it."""
    if olds.get("hasPrefix") and not news.get("hasPrefix"):
        raise ConfigError(
            f"{component} is now the program's first GpuPlatform with a StackSettings, which changes the names of its "
            "resources, so Pulumi would delete the existing ones. To keep the names, pass its settings as `addons=`, "
            "`cluster=` and so on."
        )
    components = run_of(news).components
    components.add(component)
    if len(components) > 1:
        raise ConfigError(
            f"{' and '.join(sorted(components))} would both have the ownership label "
            f"gpu-lifecycle/stack={news['marker']}. A component cannot take over from one that is still in the "
            "program, or have the name that another had before a rename."
        )


def bind(olds: Props, news: Props) -> bool:
    """Refuse a cluster other than the bound one, unless that was replaced or rebound. Returns whether it was.

    Nothing is removed from the former cluster: if the change was a mistake, the cluster still works.
    """
    former, bound = olds.get("formerClusters", []), dig(olds, "site", "clusterUid")
    uid, marker = news["clusterUid"], news["marker"]
    has_moved = bool(bound) and not is_unknown(uid) and uid != bound
    if not is_unknown(uid):
        connection = Connection.model_validate(news["site"]["connection"])
        record(cluster={"name": connection.name, "uid": uid, "bound": bound or uid, "marker": marker})
        is_replaced = any(olds.get("origins", {}).get(makers, made) != made for makers, made in news["origins"].items())
        if has_moved and not is_replaced and olds.get(REBOUND_TO) != uid:
            require_same_cluster(connection, uid, bound)
    if has_moved:
        say(f"{marker} moves from the cluster {bound} to {uid}. Nothing is removed from the old one.")
    news["formerClusters"] = [*former, bound] if has_moved else former
    # pulumi-kubernetes would replace every object if this changed, deleting in no order on a cluster that may be gone.
    news["firstCluster"] = next(iter(news["formerClusters"]), bound or uid)
    for other in (each for each in news["formerClusters"] if each != uid):
        RUN.platform(marker, other).has_moved = True
    return has_moved
