"""What is written as YAML reads back the same, and an edit leaves the rest of a file alone."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpu_lifecycle.model.errors import ConfigError
from gpu_lifecycle.model.yamlfile import parse_mapping, refuse_numeric_versions
from gpu_lifecycle.model.yamltext import ABSENT, to_yaml, with_value
from tests.support.texts import AWKWARD, CONFIG_FILE, PIECES

TEXTS = st.sampled_from(AWKWARD) | st.lists(st.sampled_from(PIECES), max_size=6).map("".join)
SCALARS = TEXTS | st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False)
KEYS = TEXTS | st.sampled_from(["version", "tag"])
VALUES = st.recursive(SCALARS, lambda v: st.lists(v, max_size=3) | st.dictionaries(KEYS, v, max_size=3), max_leaves=6)
FILES = [
    "",
    "# é\nsalt: x",
    "config:\n",
    "config: {}\nsalt: x\n",
    "config:\n  addons: {}  # none\n\n  other: 1\n",
    "config:\n    addons:\n        # é😀\n        a:\n          k: |+\n            x\n\n\n    # next\n    other: 1\n",
    "config:\n  addons:\n    new:\n      external: true\n\n    # why\n    b: [1,\n      2]\n",
    "---\nconfig:\n  addons:\n    a: &a {k: 1}\n    b: *a\n\n",
    "config:\n  addons: {a: {k: 1e3}, new: {external: true}}\n",
    '{"config": {"addons": {"a": {}}}}',
    "{}",
]


@given(st.dictionaries(KEYS, VALUES, max_size=4))
@settings(max_examples=150)
def test_values_read_back_the_same(values):
    text = to_yaml(values)

    assert repr(parse_mapping(text, "values")) == repr(values)
    refuse_numeric_versions(text, "values")


def test_a_file_in_a_value_stays_a_block():
    assert to_yaml({"config": CONFIG_FILE}).splitlines() == [
        "config: |",
        *(line and f"  {line}" for line in CONFIG_FILE.splitlines()),
    ]


@pytest.mark.parametrize("before", FILES)
def test_a_value_is_set_in_a_file_of_any_shape(before):
    for text in AWKWARD:
        after = with_value(before, ["config", "addons", "new"], {"k": text}, "file")

        config = parse_mapping(before, "file").get("config") or {}
        addons = {**config.get("addons", {}), "new": {"k": text}}
        assert parse_mapping(after, "file")["config"] == {**config, "addons": addons}
        assert all(line in after for line in before.splitlines() if line.lstrip().startswith("#"))


@pytest.mark.parametrize("before", FILES)
def test_a_key_is_removed_from_a_file_of_any_shape(before):
    path = ["config", "addons", "new"]
    listing = with_value(before, path, {"k": CONFIG_FILE}, "file")

    after = with_value(listing, path, ABSENT, "file")

    expected = parse_mapping(listing, "file")
    del expected["config"]["addons"]["new"]
    assert parse_mapping(after, "file") == expected
    assert all(line in after for line in before.splitlines() if line.lstrip().startswith("#"))


def test_an_edit_that_would_reach_other_values_is_refused():
    with pytest.raises(ConfigError, match="without changing other values"):
        with_value("shared: &all\n  a: 1\nconfig:\n  addons: *all\n", ["config", "addons", "new"], 1, "file")


def test_a_text_in_place_of_a_mapping_is_never_overwritten():
    with pytest.raises(ConfigError, match="`addons` is not a mapping"):
        with_value("config:\n  addons: '{\"kueue\": {}}'\n", ["config", "addons", "nfd"], {}, "file")
