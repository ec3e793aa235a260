"""The shipped program drops the SDK's debug messages only where nobody would see them."""

import pytest

from gpu_components.shortcuts import shows_debug_log


@pytest.mark.parametrize("line", ["up --debug", "preview -d", "up -yd", "up -v=9", "-v 3 preview", "up --verbose=5"])
def test_a_flag_keeps_the_debug_log(line):
    assert shows_debug_log(line.split(), {})


def test_a_variable_or_an_unseen_engine_keeps_it():
    assert shows_debug_log(["up"], {"PULUMI_OPTION_DEBUG": "true"}) and shows_debug_log(None, {})


def test_an_ordinary_run_drops_it():
    assert not shows_debug_log(["preview", "--diff", "--non-interactive", "-s", "dev", "--save-plan=dev"], {})
