"""The reference pages against the code."""

import ast
import re

import yaml

from docgen.commands import commands
from gpu_lifecycle.toolchain.tools import TOOLS
from gpu_policies.rules import RULES
from tests.support.sources import CHECKOUT

SOURCE = [
    path.read_text() for folder in ("src", "components", "policies") for path in (CHECKOUT / folder).rglob("*.py")
]
PAGES = [*sorted(CHECKOUT.glob("*.md")), *sorted((CHECKOUT / "docs").rglob("*.md"))]


def page(name):
    (path,) = (path for path in PAGES if path.stem == name)
    return path.read_text()


def quoted(*names):
    return {word for name in names for word in re.findall(r"`([^`\n]+)`", page(name))}


def test_every_variable_policy_and_tool_is_listed():
    variables = {name for text in SOURCE for name in re.findall(r'"(GPU_LIFECYCLE_\w+)"', text)}

    assert variables - quoted("settings") == set()
    assert {rule.name for rule in RULES} - quoted("policies") == set()
    assert [name for name, tool in TOOLS.items() if f"| `{name}` | {tool.version}" not in page("tools")] == []


def test_the_policies_page_says_which_rules_stop_a_destroy():
    stopping = re.findall(r"(?m)^\| `([\w-]+)` \|.*\| yes \|$", page("policies"))
    assert set(stopping) == {rule.name for rule in RULES if rule.mandatory and rule.stops_destroy}


def test_each_policy_has_a_file_of_its_name_with_a_graph_that_breaks_it():
    for rule in RULES:
        text = (CHECKOUT / "policies/gpu_policies/rules" / f"{rule.name.replace('-', '_')}.py").read_text()
        assert re.search(rf"(?s)`{rule.name}`.*breaks it.*:\n\n    \w", ast.get_docstring(ast.parse(text))), rule.name


def test_every_option_in_an_example_exists():
    known = dict(commands())
    for path in PAGES:
        for words in map(str.split, re.findall(r"gpu-lifecycle ([a-z][^`\n#|]*)", path.read_text())):
            if command := known.get(" ".join(words[:2])) or known.get(words[0]):
                options = {"--help", *(name for parameter in command.params for name in parameter.opts)}
                assert {word for word in words if re.fullmatch(r"--[\w-]+", word)} <= options, (path.name, words)


def test_every_object_that_an_example_pipes_to_kubectl_is_yaml_that_it_reads():
    """kubectl takes a document that starts with a brace for JSON."""
    texts = [text for path in PAGES for text in re.findall(r"(?s)-f - <<END\n(.*?)\nEND", path.read_text())]
    assert texts
    for text in texts:
        assert not text.lstrip().startswith("{") and yaml.safe_load(text)["kind"]
