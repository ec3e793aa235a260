"""`protect` on the real engine. The fake shows `keepCrds`, `backup` and `restore`."""

import pytest

from tests.support.sources import sample

pytestmark = pytest.mark.long


def test_protect_refuses_a_destroy_and_a_drop_until_it_is_lifted(box, stack):
    before = box.inventory()
    stack.configure({"csi-nfs": sample("csi-nfs", protect=True)}).up().ok()
    writes = box.writes()

    stack.destroy(allow="user-objects-at-risk").fails("protected")
    stack.cli("destroy", "--stack", stack.name, "--yes").fails("[protected] The stack protects csi-nfs", code=3)
    stack.configure({}).up(allow="user-objects-at-risk").fails("protect")
    assert box.writes() == writes

    stack.configure({"csi-nfs": sample("csi-nfs")}).up().ok()
    stack.configure({}).up().ok()
    box.assert_as_before(before)
    stack.assert_no_changes()
