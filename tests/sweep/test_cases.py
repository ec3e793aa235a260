from tests.support.faults import FAULTS
from tests.sweep.cases import extent, ordered_cases

WRITES = {"install": 33, "upgrade": 7, "destroy": 52}


def test_the_whole_sweep_has_every_case_once_and_its_start_every_write():
    cases, total = ordered_cases(WRITES), sum(WRITES.values())

    assert len(cases) == len(set(cases)) == total * len(FAULTS) * 2
    assert len({(case.operation, case.write) for case in cases[:total]}) == total
    assert {case.twin for case in cases[: len(cases) // 2]} == set(cases[len(cases) // 2 :])
    assert {(case.fault, case.onward) for case in cases[:3]} == {("kill", False)}
    assert {case.fault for case in cases[:total]} == set(FAULTS)


def test_a_sweep_can_be_limited_to_some_faults_and_run_in_parts():
    kills = ordered_cases(WRITES, ["kill"])

    assert set(kills) == {case for case in ordered_cases(WRITES) if case.fault == "kill"}
    assert kills[extent("10")] + kills[extent("11-20")] + kills[extent("21-all")] == kills[extent("all")] == kills
