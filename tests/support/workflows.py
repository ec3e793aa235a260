"""The shell steps of the workflows that `init` writes, run as a GitHub runner would run them."""

import yaml

from tests.support.stacks import run


def step_of(root, workflow, name):
    """`workflow` may also name an action."""
    action = root / ".github/actions" / workflow / "action.yaml"
    document = yaml.safe_load((action if action.exists() else root / f".github/workflows/{workflow}.yaml").read_text())
    jobs = [document["runs"]] if action.exists() else document["jobs"].values()
    return next(step for job in jobs for step in job.get("steps", []) if step.get("name") == name)


def run_step(root, workflow, name, variables, **expressions):
    """`expressions` stand in for the step's variables that GitHub would fill in."""
    step, scratch = step_of(root, workflow, name), root.parent / "runner"
    scratch.mkdir(exist_ok=True)
    own = {key: expressions[key] if "${{" in str(text) else str(text) for key, text in step.get("env", {}).items()}
    files = {"RUNNER_TEMP": scratch, "GITHUB_OUTPUT": scratch / "output", "GITHUB_STEP_SUMMARY": scratch / "summary"}
    files["GITHUB_ENV"] = scratch / "env"
    return run(["bash", "-ec", step["run"]], root, {**variables, **own, **{k: str(v) for k, v in files.items()}})
