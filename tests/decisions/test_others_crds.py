"""A CRD of the chart that is another tool's holds its users' objects, so no advice may lead to its deletion."""

import pytest

from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.crds import CRD_WARNING
from gpu_lifecycle.model.objects import Kind, Ref, uid_of
from gpu_lifecycle.model.ownership import HELM_NAMESPACE, HELM_RELEASE
from tests.decisions.scenes import no_writes
from tests.fake import addons
from tests.support.admin import findings

DOMAIN = Kind("fabric.example.com", "Domain")
CRD = addons.crd(DOMAIN)


def test_the_refusals_advice_loses_nothing_and_works(fake, fake_stack):
    fake.helm_install([CRD], "fabric", "fabric")
    theirs = fake.create(DOMAIN.new("training"))
    fake_stack.configure({"nfd": [*addons.nfd(), CRD]})

    with no_writes(fake):
        refusal = fake_stack.up().refused("foreign-owner", "Helm release fabric/fabric", CRD_WARNING, "stop managing")
    assert "remove" not in refusal.text and "repair" not in refusal.text

    fake.patch(Ref.of(CRD), {"metadata": {"annotations": {HELM_RELEASE: None, HELM_NAMESPACE: None}}})
    fake_stack.up().ok()
    fake_stack.destroy().ok()
    assert uid_of(fake.get(Ref.of(theirs))) == uid_of(theirs)


def test_other_objects_may_still_be_removed(fake, fake_stack):
    fake.helm_install(kinds.CLUSTER_ROLE.among(addons.nfd()), "old", "old")

    refusal = fake_stack.configure({"nfd": addons.nfd()}).up().refused("foreign-owner", "remove only these")

    assert CRD_WARNING not in refusal.text


@pytest.mark.parametrize(("obj", "keeps"), [(CRD, True), (kinds.CONFIG_MAP.new("a", "fabric"), False)])
def test_doctor_advises_a_reset_that_keeps_a_lost_releases_crds(fake, obj, keeps):
    fake.helm_install([obj], "fabric", "fabric", status=None)

    (finding,) = findings(fake.cli("doctor", "-o", "json"), "stale-helm-ownership")

    assert ("--keep-crds" in finding["fix"]) == keeps
