import re

from tests.support.sources import CHECKOUT

SOURCE = CHECKOUT / "src" / "gpu_lifecycle"


def test_every_finding_of_doctor_repair_reset_and_bundle_is_on_the_page():
    named = (
        "install/admission.py",
        "doctor/unmanaged.py",
        "doctor/bundle.py",
        "doctor/repair.py",
        "doctor/diagnose.py",
    )
    files = [*SOURCE.glob("doctor/checks/*.py"), *(SOURCE / name for name in named)]
    ids = {name for file in files for name in re.findall(r'Finding\(\s*"([a-z-]+)"', file.read_text())}
    page = (CHECKOUT / "docs/how-to/troubleshooting.md").read_text()

    assert len(ids) > 20
    assert [name for name in sorted(ids) if f"`{name}`" not in page] == []
