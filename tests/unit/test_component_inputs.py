"""What a preview renders when it does not know a value."""

from pulumi.output import UNKNOWN

from gpu_components.inputs import PLACEHOLDER, as_given, assumed, unknown_paths, with_unknowns
from gpu_lifecycle.catalog import CATALOG

GIVEN = {
    "backupDir": UNKNOWN,
    "addons": {
        "nvidia": {"version": UNKNOWN, "values": {"driver": {"version": UNKNOWN, "enabled": True}}},
        "kueue": {"chart": "kueue.tgz", "version": UNKNOWN, "objects": [UNKNOWN]},
    },
}


def test_an_unknown_value_is_stood_in_for_or_left_out_and_a_version_is_the_newest():
    def expected(driver):
        nvidia = {"version": CATALOG["nvidia"].chart.newest, "values": {"driver": {**driver, "enabled": True}}}
        return {"addons": {"nvidia": nvidia, "kueue": {"chart": "kueue.tgz", "objects": []}}}

    assert assumed(GIVEN, placeholders=True) == expected({"version": PLACEHOLDER})
    assert assumed(GIVEN, placeholders=False) == expected({})
    assert "addons.nvidia.values.driver.version" in unknown_paths(GIVEN)


def test_a_field_that_a_placeholder_reached_is_shown_as_unknown_but_a_name_stays():
    obj = {"metadata": {"name": f"a-{PLACEHOLDER}"}, "data": {"image": f"driver:{PLACEHOLDER}", "port": "80"}}

    assert with_unknowns(obj) == {"metadata": obj["metadata"], "data": {"image": UNKNOWN, "port": "80"}}


def test_our_keys_may_be_in_snake_case_and_a_charts_stay_as_they_are():
    given = {"backup_dir": "b", "addons": {"csi-nfs": {"keep_crds": True, "values": {"log_level": 2}}}}

    assert as_given(given) == {"backupDir": "b", "addons": {"csi-nfs": {"keepCrds": True, "values": {"log_level": 2}}}}
