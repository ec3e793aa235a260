"""A reader of the manual, who types its commands into a shell as they are printed."""

import re
import shlex

from tests.support.sources import CHECKOUT
from tests.support.stacks import run

_FAILED = "failed:"


def blocks(text, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```$", text)


def page(name):
    return (CHECKOUT / "docs" / f"{name}.md").read_text()


def shell(script, folder, variables):
    """It goes on after a failure, and says yes to every question."""
    preamble = f"exec < <(yes); trap 'echo \"{_FAILED} $BASH_COMMAND\" >&2' ERR"
    return run(["bash", "-c", f"{preamble}\n{script}"], folder, {**variables, "PULUMI_SKIP_CONFIRMATIONS": "true"})


def failed_commands(result):
    return re.findall(rf"(?m)^{_FAILED} (.*)", result.stderr)


def type_in(stack, guide, command, *more):
    """Run a command of a how-to guide in the stack's project, with `more` arguments."""
    printed = {line for block in blocks(page(f"how-to/{guide}"), "sh") for line in block.splitlines()}
    assert command in printed, f"docs/how-to/{guide}.md does not print: {command}"
    return shell(f"{command} {shlex.join(map(str, more))}", stack.root, stack.variables)
