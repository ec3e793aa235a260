"""A plan opens with what its changes mean, and folds those that mean nothing."""

from gpu_lifecycle.automation.changes import VERSION_FIELD, Change
from gpu_lifecycle.automation.plans import Plan
from gpu_lifecycle.automation.steps import Step
from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.findings import Finding, Severity
from gpu_lifecycle.review.fields import FieldChange
from gpu_lifecycle.review.page import as_text

STAMP = FieldChange(VERSION_FIELD, "nvidia v25.10.1", "nvidia v26.3.3")
LABEL = FieldChange('metadata.labels["helm.sh/chart"]', "gpu-operator-v25.10.1", "gpu-operator-v26.3.3")


def update(install, subject, *fields, restarts=""):
    return Change(Step("update", install, subject, True, subject), fields, restarts=restarts)


def test_an_upgrade_reads_from_its_meaning_down_to_its_details():
    reached = (*map(kinds.NODE.named, "ab"), *(kinds.POD.named(name, "team") for name in "xyz"))
    findings = [
        Finding("driver-rollout", "It restarts", "", "", reached, "nvidia"),
        Finding("defaults-changed", "It changes defaults", "", "", addon="nvidia", severity=Severity.INFO),
    ]
    changes = [
        update("nfd", "Deployment gpus/master", STAMP),
        update("nvidia", "ClusterPolicy policy", LABEL, FieldChange("spec.driver.version", "580.1", "580.2")),
        update("nvidia", "Deployment gpus/operator", STAMP, FieldChange("spec.template", 1, 2), restarts="they do"),
        update("nvidia", "Role gpus/operator", LABEL),
        update("nvidia", "ServiceAccount gpus/operator", LABEL),
        update("kueue", "ConfigMap kueue/settings", FieldChange("data.a", "1", "2")),
    ]
    plan = Plan("prod", findings=findings, changes=changes)

    text = as_text("Plan", plan.sections())

    assert plan.to_json()["headlines"] == [
        "kueue: 1 to update",
        "nfd (of nvidia v25.10.1 -> nvidia v26.3.3)",
        "nvidia v25.10.1 -> v26.3.3; driver 580.1 -> 580.2 on 2 nodes, interrupting 3 GPU pods; "
        "the pods of 1 workload restart",
    ]
    assert [block.splitlines()[0] for block in text.split("\n\n")][1:4] == ["Summary", "Changed defaults", "Findings"]
    assert "update 2 objects, in which only a chart or version label changes" in text and "Role gpus" not in text
    assert "update ClusterPolicy policy" in text and len(plan.to_json()["changes"]) == len(changes)
