import random

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from gpu_lifecycle.charts.manifests import read_objects
from gpu_lifecycle.model import yamlfile
from gpu_lifecycle.model.errors import ConfigError
from gpu_lifecycle.model.yamlfile import MAX_DEPTH, MAX_DOCUMENTS, MAX_FILE_BYTES, documents, parse_mapping, read_text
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
    "<<: ",
    "&y {a: 1, c: 2}",
    "[*y, {c: 3}]",
    "*y",
    "'1'",
    '"a"',
    "&x ",
    "*x",
    "!!str ",
    "! ",
    "|\n ",
]
_PUNCTUATION = [": ", "\n", "\n  ", "- ", "? ", ", ", "[", "]", "{", "}", " # c\n", "\n...\n"]


def with_text_keys(value):
    if isinstance(value, dict):
        return {key if isinstance(key, str) else str(key).lower(): with_text_keys(v) for key, v in value.items()}
    return list(map(with_text_keys, value)) if isinstance(value, list) else value


def test_the_reader_agrees_with_pyyaml():
    chance, compared = random.Random(0), 0
    for _ in range(20_000):
        pairs = ((chance.choice(_PIECES), chance.choice([": ", "\n", chance.choice(_PUNCTUATION)])) for _ in range(6))
        text = "".join([piece for pair in pairs for piece in pair][chance.randrange(2) : chance.randrange(13)])
        if "yes" in text and "1" in text:
            continue  # To Python, and so to PyYAML, True and 1 are the same key.
        try:
            expected = with_text_keys(yaml.load(text, yaml.CSafeLoader))
        except (yaml.YAMLError, RecursionError):
            continue
        assert [each.value for each in documents(text, "f", strict_keys=False)] == [expected], text
        compared += isinstance(expected, dict | list)
    assert compared > 500


def test_own_keys_win_over_merged_ones_and_earlier_sources_over_later():
    text = "x: &x {a: 1, b: 1}\ny: &y {<<: *x, a: 2}\nz: {c: 3, <<: [*y, {b: 4, c: 4, d: 4}], '<<': 5}\n"
    assert parse_mapping(text, "f")["z"] == {"a": 2, "b": 1, "c": 3, "d": 4, "<<": 5}


@pytest.mark.parametrize("text", ["a: *x", "a: !Ref b", "a: !!int ''", "a: !!bool b", "<<: 1", "{{ a }}: 1"])
def test_what_has_no_value_is_refused(text):
    with pytest.raises(ConfigError, match=r"f, (from )?line 1"):
        parse_mapping(text, "f")


@pytest.mark.parametrize(
    "text",
    [
        "a:\n" + "- 1\n" * 1000,
        "a: &a [" + "1, " * 1000,
        "---\na: 1\n" * 400,
        f"a: &a {'x' * 12_800}\nb: [{'*a, ' * 10}]",
    ],
    ids=["long list", "before the rest is parsed", "many small documents", "aliases of a long text"],
)
def test_a_file_with_too_many_values_is_refused(monkeypatch, text):
    monkeypatch.setattr(yamlfile, "MAX_VALUES", 1000)
    with pytest.raises(ConfigError, match="more than the limit of 1,000 values"):
        list(documents(text, "f"))


def test_too_many_documents_are_refused_before_any_is_read():
    with pytest.raises(ConfigError, match="limit of 50,000 documents"):
        next(documents("---\n" * (MAX_DOCUMENTS + 1), "f"))


def test_levels_are_counted_through_aliases():
    def nested(levels):
        inner = levels - 101
        return f"a: &a {'[' * 50}&b {'[' * 50}{']' * 100}\nc: &c [*a]\nd: {'[' * (inner - 1)}*c{']' * (inner - 1)}"

    assert parse_mapping(nested(MAX_DEPTH), "f")
    with pytest.raises(ConfigError, match="line 3: nested deeper than the limit of 200 levels"):
        parse_mapping(nested(MAX_DEPTH + 1), "f")


@pytest.mark.parametrize("field", ["version: 6.10", "version: &v 550.90", "driver_version: 550.90", "tag: 0123456"])
def test_a_version_that_reading_would_change_is_refused(tmp_path, field):
    with pytest.raises(ConfigError, match=r"file.yaml, line 5: YAML reads .* in quotes"):
        objects_in(tmp_path, f"apiVersion: v1\nkind: K\nmetadata: {{name: n}}\nspec:\n  {field}\n")


def test_numbers_that_stay_as_written_are_accepted_in_objects(tmp_path):
    spec = "{version: 1.5, tag: 7, imageTag: '6.10', mode: 0644, conversion: 1.50}"

    (obj,) = objects_in(tmp_path, f"apiVersion: v1\nkind: K\nmetadata: {{name: n}}\nspec: {spec}\n")

    assert obj["spec"] == {"version": 1.5, "tag": 7, "imageTag": "6.10", "mode": 0o644, "conversion": 1.5}
