"""What `make docs` generates is up to date, and it overlooks no finding."""

import pytest

from docgen.files import generated_files
from docgen.finding_ids import ids_in
from docgen.findings import entries_of
from docgen.markdown import filled
from gpu_lifecycle.model.findings import WAIVABLE


def test_no_generated_file_is_stale():
    stale = [path.name for path, text in generated_files().items() if path.read_text(encoding="utf-8") != text]
    assert stale == [], "Run `make docs`."


@pytest.mark.parametrize(
    ("source", "ids"),
    [
        ('Finding("new-id", "summary")', {"new-id"}),
        ('findings.Finding(summary="text", id="new-id")', {"new-id"}),
        ('Incident("one" if x else "two")', {"one", "two"}),
        ('NEW = "new-id"\nFinding(NEW)', {"new-id"}),
        ("from gpu_lifecycle.cluster.binding import WRONG_CLUSTER\nFinding(WRONG_CLUSTER)", {"wrong-cluster"}),
        ('for kind, name in ((A, "one"), (B, "two")):\n    Finding(name)', {"one", "two"}),
        ('TABLE = {1: ("one", "Its summary")}\nname, summary = TABLE[x]\nFinding(name)', {"one"}),
        ('def choose():\n    return "one"\nFinding(choose())', {"one"}),
    ],
)
def test_an_id_is_found_however_it_is_written(source, ids):
    assert set(ids_in(source, "new.py")) == ids


def test_an_id_that_cannot_be_traced_is_an_error():
    with pytest.raises(ValueError, match=r"new\.py:2: cannot tell this finding's id"):
        list(ids_in("def blocker(name):\n    return Finding(name)", "new.py"))


def test_every_id_needs_an_entry_and_only_those_are_listed():
    sections = {"blockers": dict.fromkeys(WAIVABLE, "text"), "warnings": {"old-id": "text"}}

    assert entries_of({*WAIVABLE, "old-id"}, sections) == sections
    assert entries_of({*WAIVABLE}, sections)["warnings"] == {}
    with pytest.raises(ValueError, match="Describe `new-id`"):
        entries_of({*WAIVABLE, "old-id", "new-id"}, sections)


def test_only_the_text_between_markers_is_replaced():
    page = "before\n<!-- make docs: keys -->\nold\n<!-- end -->\nafter\n"

    assert filled(page, {"keys": r"new\1"}) == page.replace("old", "\nnew\\1\n")
    with pytest.raises(ValueError, match="differ in: more"):
        filled(page, {"keys": "new", "more": "would be lost"})
