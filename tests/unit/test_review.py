"""Field diffs, masking, CRD summaries, and pages."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from gpu_lifecycle.model import kinds
from gpu_lifecycle.model.secret_values import SecretValue
from gpu_lifecycle.review import crds
from gpu_lifecycle.review.fields import differences
from gpu_lifecycle.review.masking import masked_values, with_secrets_sealed
from gpu_lifecycle.review.page import COMMENT_LIMIT, Section, as_markdown, as_text, code
from tests.support import objects


def lines(before, after):
    return [line for change in differences(before, after) for line in change.lines()]


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        ({"a": {"b": 1}}, {"a": {"b": 2}}, ["a.b: 1 -> 2"]),
        ({"labels": {}}, {"labels": {"x.io/y": "z"}}, ['labels["x.io/y"]: added "z"']),
        ({"args": ["-a", "-c"]}, {"args": ["-a", "-b", "-c"]}, ['args[1]: added "-b"']),
        ({"on": True}, {"on": False}, ["on: true -> false"]),
        ({"text": "a\nb\nc"}, {"text": "a\nB\nc"}, ["text:", "  -b", "  +B"]),
        (
            {"env": [{"name": "A", "value": "1"}, {"name": "B", "value": "2"}]},
            {"env": [{"name": "B", "value": "3"}]},
            ['env[A]: removed {"name": "A", "value": "1"}', 'env[B].value: "2" -> "3"'],
        ),
        (
            {"env": [{"name": "A"}, {"name": "B"}]},
            {"env": [{"name": "B"}, {"name": "A"}]},
            ['env (order): ["A", "B"] -> ["B", "A"]'],
        ),
    ],
)
def test_field_differences(before, after, expected):
    assert lines(before, after) == expected


@pytest.mark.parametrize(
    "holding",
    [
        lambda value: kinds.SECRET.new("s", stringData={"anything": value}),
        lambda value: kinds.CONFIG_MAP.new("c", data={"marked": SecretValue(value)}),
        lambda value: kinds.CONFIG_MAP.new("c", data={"dbPassword": value}),
        lambda value: kinds.CONFIG_MAP.new("c", data={"config.yaml": f"port: 1\napi_key: {value}\n"}),
        lambda value: kinds.CONFIG_MAP.new("c", data={"proxy": f"https://user:{value}@proxy.invalid"}),
        lambda value: kinds.POD.new("p", spec={"env": [{"name": "HF_TOKEN", "value": value}]}),
        lambda value: kinds.POD.new("p", spec={"args": [f"--token={value}"]}),
        lambda value: kinds.POD.new("p", spec={"args": ["--password", value]}),
    ],
)
def test_a_secret_is_told_to_change_and_never_shown(holding):
    old, new = (with_secrets_sealed(holding(value)) for value in ("hunter2", "hunter3"))
    for before, after in ((old, new), ({}, new), (old, {})):
        told = str([(change.to_json(), change.lines()) for change in differences(before, after)])
        assert "[secret]" in told
        assert "hunter" not in told


@pytest.mark.parametrize("key", ["cert-manager.io/inject-ca-from-secret", "existingSecret", "EXISTING_SECRET"])
def test_the_name_of_a_secret_is_shown(key):
    old, new = (with_secrets_sealed(kinds.CONFIG_MAP.new("c", data={key: name})) for name in ("ns/old", "ns/new"))
    (line,) = lines(old, new)
    assert "ns/old" in line and "ns/new" in line


def schema(**properties):
    return {"type": "object", "description": "prose", "properties": properties}


def test_a_crd_is_told_by_versions_and_fields():
    text, number = {"type": "string"}, {"type": "integer"}
    old = objects.crd("example.com", "Widget", schema(spec=schema(size=text, old=schema(deep=text))))
    new = objects.crd("example.com", "Widget", schema(spec=schema(size=number, new={"type": "array", "items": text})))
    new["spec"]["versions"].append({"name": "v2", "served": True})

    assert crds.describe(old) == ["v1 (stored): 4 fields"]
    assert crds.compare(old, old) == []
    assert crds.compare(old, new) == [
        "v2: newly served",
        "v1: 1 field removed: spec.old",
        "v1: 1 field with changed validation: spec.size",
        "v1: 1 field added: spec.new",
    ]
    assert crds.compare(new, old)[0] == "v2: no longer served"


FRAGMENTS = [
    "```",
    "````",
    "`",
    "~~~",
    "\n",
    "\r",
    "\u2028",
    "</details>",
    "<img src=x>",
    "@team",
    "[a](b)",
    "# ",
    "é",
    " ",
]
chart_text = st.lists(st.sampled_from([*FRAGMENTS, "\x1b[2J"]), max_size=12).map("".join)


@given(chart_text, st.lists(chart_text, min_size=1, max_size=4), st.booleans())
def test_chart_text_stays_in_its_fence(name, texts, detail):
    sections = [Section("Changes", texts, detail=detail), Section("Last", ["end"])]
    tokens = MarkdownIt().parse(as_markdown(f"Stack {code('x' + name)}", sections))

    heading = ["heading_open", "inline", "heading_close"]
    first = ["html_block", "fence", "html_block"] if detail else [*heading, "fence"]
    assert [token.type for token in tokens] == [*heading, *first, *heading, "fence"]
    assert [child.type for child in tokens[1].children] == ["text", "code_inline"]
    assert tokens[-1].content == "end\n"
    assert "\x1b" not in as_text(name, sections)


@given(st.lists(st.tuples(st.integers(0, 400), st.integers(0, 600), st.booleans()), max_size=8))
def test_any_page_fits_a_comment(shapes):
    sections = [Section("Part", ["é" * width] * number, detail=detail) for number, width, detail in shapes]
    assert len(as_markdown("Plan", sections).encode()) <= COMMENT_LIMIT


def test_details_give_way_to_what_must_be_read():
    deletions = [f"Deployment team/number-{number}" for number in range(1500)]
    details = Section("kueue", ["x" * 100] * 5000, detail=True)
    page = as_markdown("Plan", [Section("Deletions", deletions), details, Section("nfd", ["small"], detail=True)])

    assert "\n".join(deletions) in page
    assert "\nsmall\n" in page
    assert "more lines\n```" in page
    assert page.endswith("`--output json` has everything.")
    assert COMMENT_LIMIT - 1000 < len(page) <= COMMENT_LIMIT


def test_a_charts_values_are_masked_like_an_object():
    values = {"clientSecret": "hunter2", "licenseKey": "hunter2", "args": ["--token", "hunter2"], "replicas": 2}
    assert "hunter2" not in str(masked_values(values)) and masked_values(values)["replicas"] == 2
