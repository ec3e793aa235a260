"""Commands that read a stack file, run in this process on a stack of the fake."""

import json

from click.testing import CliRunner

from gpu_lifecycle.cli.main import main
from tests.support.stacks import Result


def stack_command(stack, *arguments):
    config = {f"gpu-lifecycle:{key}": value for key, value in stack.config.items()}
    (stack.root / f"Pulumi.{stack.name}.yaml").write_text(json.dumps({"config": config}))
    line = [*arguments, "--stack", stack.name, "--cwd", str(stack.root)]
    done = CliRunner().invoke(main, line, catch_exceptions=False)
    return Result(done.exit_code, done.stdout, done.stderr)
