"""`up` and `destroy` as a pipeline uses them: exit codes, JSON, and no change without consent."""

import pytest

from gpu_lifecycle.model.objects import Ref
from tests.support import objects
from tests.support.sources import samples

pytestmark = pytest.mark.long


def test_up_and_destroy_ask_report_and_refuse(box, stack):
    before, writes = box.inventory(), box.writes()
    stack.configure(samples("kueue"))
    up, destroy = (("up", "--stack", stack.name), ("destroy", "--stack", stack.name))

    shown = stack.cli(*up, "--dry-run", "--output", "json").ok().json
    assert {"operation": "create", "addon": "kueue", "subject": "ClusterRole kueue-manager-role"} in [
        {key: step[key] for key in ("operation", "addon", "subject")} for step in shown["steps"]
    ]
    assert (shown["applied"], shown["cluster"], shown["findings"]) == (False, "sandbox", [])
    stack.cli(*up).fails("on cluster sandbox", "--yes", code=2)
    assert box.writes() == writes

    assert stack.cli(*up, "--yes", "--output", "json").ok().json["applied"]
    assert "has no changes" in stack.cli(*up).ok().stderr

    tenant = box.create(objects.flavor("tenant"))
    writes = box.writes()
    for arguments in ((*destroy, "--dry-run"), (*destroy, "--yes")):
        (finding,) = stack.cli(*arguments, "--output", "json").fails(code=3).json["findings"]
        assert (finding["id"], finding["severity"]) == ("user-objects-at-risk", "blocker")
        assert finding["objects"] == [Ref.of(tenant).to_json()]
    stack.configure({})
    stack.cli(*up, "--yes").fails("[user-objects-at-risk]", code=3)
    stack.cli(*destroy, "--yes", "--allow", "user-objects-at-risk:nfd").fails(code=3)
    assert box.writes() == writes

    result = stack.cli(*destroy, "--yes", "--allow", "user-objects-at-risk:kueue", "--output", "json").ok().json
    assert [finding["waived"] for finding in result["findings"]] == [True]
    assert len(result["backups"]) == 1
    assert Ref.of(tenant).to_json() in [action["object"] for action in result["actions"]]
    box.assert_as_before(before)


def test_wrong_usage_exits_with_2(stack):
    stack.configure({"nfd": {"chart": "absent"}})
    stack.cli("up", "--stack", "tset").fails("Did you mean 'test'?", code=2)
    stack.cli("up", "--stack", "test", "--allow", "everything").fails("not a finding that can be waived", code=2)
    stack.cli("destroy", "--stack", "absent").fails("has no stack 'absent'", code=2)
    assert "no chart at" in stack.cli("up", "--stack", "test", "--output", "json").fails(code=2).json["error"]
    stack.cli("init", ".").fails("already has Pulumi.yaml", code=2)
