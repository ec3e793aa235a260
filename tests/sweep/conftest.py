from collections import Counter


def pytest_terminal_summary(terminalreporter):
    """The counts in docs/reference/measurements.md."""
    reports = [*terminalreporter.getreports("passed"), *terminalreporter.getreports("failed")]
    cases = [value for report in reports for name, value in report.user_properties if name == "case"]
    struck = [case for case in cases if case[3] != "missed"]
    for operation, total in Counter(case[0] for case in struck).items():
        numbers = {case[1] for case in struck if case[0] == operation}
        terminalreporter.line(f"{operation}: {total} cases ended right, at {len(numbers)} different writes")
    for (fault, outcome), total in sorted(Counter(tuple(case[2:]) for case in cases).items()):
        terminalreporter.line(f"{fault}, {outcome}: {total}")
