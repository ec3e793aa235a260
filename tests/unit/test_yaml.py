import random
from functools import partial

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from gpu_lifecycle.charts.manifests import read_objects
from gpu_lifecycle.model.errors import ConfigError
from gpu_lifecycle.model.yamlfile import MAX_FILE_BYTES, _parse, _parse_fully, parse_mapping, read_text
from tests.support.sources import BOMB

CLEAN = "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: café\ndata:\n  note: |\n    one\n    two\n"
AS_LIST = yaml.safe_dump({"apiVersion": "v1", "kind": "List", "items": [yaml.safe_load(CLEAN)]})


def objects_in(tmp_path, content):
    (tmp_path / "file.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
    return [item.obj for item in read_objects(tmp_path / "file.yaml", rendered=False)]


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace("\n", "\r\n").encode("utf-16"),
        "Pulled: registry.example/chart:1\nDigest: sha256:abc\n---\n" + CLEAN,
        f"%YAML 1.1\n---\n# nothing\n---\n{CLEAN}...\n--- \n",
        CLEAN.replace("name: café", "<<: &base {name: café}"),
        AS_LIST,
    ],
)
def test_files_as_people_save_them(tmp_path, content):
    assert objects_in(tmp_path, content) == [yaml.safe_load(CLEAN)]


def test_scalars_read_as_kubernetes_reads_them():
    text = "a: =\nb: 2020-01-01\nc: 12:30\nd: 1.5\n7: x\n"
    assert parse_mapping(text, "f") == {"a": "=", "b": "2020-01-01", "c": "12:30", "d": 1.5, "7": "x"}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (f"{CLEAN}---\nkind: a\nkind: b\n", "line 11: the key 'kind' appears twice"),
        (f"{CLEAN}---\na:\n\tb: 1\n", "line 11: found character"),
        (CLEAN.encode("latin-1"), "line 4: not UTF-8"),
        ("kind: ConfigMap\n", "`apiVersion` is missing"),
        (CLEAN.replace("  name:", "  labels: {a: 1}\n  name:"), "Quote numbers"),
        (BOMB, "expands to more than the limit"),
        ("a: &a [*a]\n", "nested deeper than the limit"),
        ("[" * 100_000, "nested deeper than the limit|maximum nesting depth"),
    ],
    ids=range(8),
)
def test_what_is_ambiguous_or_too_large_is_refused(tmp_path, content, message):
    with pytest.raises(ConfigError, match=message) as error:
        objects_in(tmp_path, content)
    assert "file.yaml" in str(error.value)


def test_an_oversized_file_is_refused(tmp_path):
    with (tmp_path / "large").open("wb") as file:
        file.truncate(MAX_FILE_BYTES + 1)
    with pytest.raises(ConfigError, match="larger than the limit of 64 MiB"):
        read_text(tmp_path / "large")


_TEXT = st.text(st.characters(codec="utf-8", exclude_categories=["Cc", "Zl", "Zp"], include_characters="\n"))
_VALUES = st.recursive(
    st.integers() | st.booleans() | _TEXT, lambda v: st.lists(v) | st.dictionaries(_TEXT, v), max_leaves=8
)


@given(st.dictionaries(st.sampled_from(["a", "b", "---"]), _VALUES))
def test_whatever_is_dumped_reads_back(value):
    assert parse_mapping(yaml.safe_dump(value), "f") == value


_PIECES = [
    "a",
    "b",
    "1",
    "0x1f",
    "1.5",
    "~",
    "yes",
    "=",
    "<<",
    "12:30",
    "'1'",
    '"a"',
    "&x ",
    "*x",
    "!!str ",
    "! ",
    "|\n ",
]
_PUNCTUATION = [": ", "\n", "\n  ", "- ", "? ", ", ", "[", "]", "{", "}", " # c\n", "\n...\n"]


def outcome(read):
    try:
        return repr(read())
    except ConfigError as error:
        return str(error)


@pytest.mark.parametrize("strict", [True, False])
def test_the_fast_reader_agrees_with_the_full_one(strict):
    chance, read_plainly = random.Random(0), 0
    for _ in range(20_000):
        pairs = ((chance.choice(_PIECES), chance.choice([": ", "\n", chance.choice(_PUNCTUATION)])) for _ in range(6))
        text = "".join([piece for pair in pairs for piece in pair][chance.randrange(2) : chance.randrange(13)])
        fast, full = (outcome(partial(read, text, "f", 1, strict)) for read in (_parse, _parse_fully))
        assert fast == full, text
        read_plainly += fast.startswith(("{", "["))
    assert read_plainly > 500


@pytest.mark.parametrize("field", ["version: 6.10", "version: &v 550.90", "driver_version: 550.90", "tag: 0123456"])
def test_a_version_that_reading_would_change_is_refused(tmp_path, field):
    with pytest.raises(ConfigError, match=r"file.yaml, line 5: YAML reads .* in quotes"):
        objects_in(tmp_path, f"apiVersion: v1\nkind: K\nmetadata: {{name: n}}\nspec:\n  {field}\n")


def test_numbers_that_stay_as_written_are_accepted_in_objects(tmp_path):
    spec = "{version: 1.5, tag: 7, imageTag: '6.10', mode: 0644, conversion: 1.50}"

    (obj,) = objects_in(tmp_path, f"apiVersion: v1\nkind: K\nmetadata: {{name: n}}\nspec: {spec}\n")

    assert obj["spec"] == {"version": 1.5, "tag": 7, "imageTag": "6.10", "mode": 0o644, "conversion": 1.5}
