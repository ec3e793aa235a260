"""What the demo shows when it fails. tests/lifecycle/test_packaging.py runs it for real."""

import pytest

from gpu_lifecycle.automation import demo
from gpu_lifecycle.model.errors import LifecycleError
from gpu_lifecycle.model.progress import say


@pytest.mark.parametrize(("level", "at_once", "at_the_end"), [("WARNING", "", "detail\n"), ("INFO", "detail\n", "")])
def test_details_appear_at_once_with_v_and_otherwise_after_a_failure(
    level, at_once, at_the_end, monkeypatch, caplog, capsys
):
    def fail_to_start(folder, options):
        say("detail")
        raise LifecycleError(capsys.readouterr().err)

    monkeypatch.setattr(demo, "running_sandbox", fail_to_start)
    caplog.set_level(level, "gpu_lifecycle")

    with pytest.raises(LifecycleError) as failure:
        demo.run_demo(print)

    assert (str(failure.value), capsys.readouterr().err) == (at_once, at_the_end)
