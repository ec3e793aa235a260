from decimal import Decimal

import pytest

from gpu_lifecycle.model.managed import holds_all_of
from gpu_lifecycle.model.quantities import amount


@pytest.mark.parametrize(
    ("quantity", "number"),
    [
        (4, "4"),
        ("250n", "0.00000025"),
        ("3u", "0.000003"),
        ("1500m", "1.5"),
        ("0.125k", "125"),
        ("129M", "129000000"),
        ("2E", "2000000000000000000"),
        ("1.5Ki", "1536"),
        ("8Gi", "8589934592"),
        ("1Ei", "1152921504606846976"),
        ("4.2e3", "4200"),
    ],
)
def test_each_suffix_has_the_factor_that_kubernetes_gives_it(quantity, number):
    assert amount(quantity) == Decimal(number)


@pytest.mark.parametrize(
    ("section", "stored", "wanted", "is_same"),
    [
        ("limits", "4", 4, True),
        ("requests", "1", "1000m", True),
        ("limits", "1Gi", "1024Mi", True),
        ("limits", "1G", "1Gi", False),
        ("limits", "many", "few", False),
        ("data", "1", "1000m", False),
    ],
)
def test_the_servers_spelling_of_a_quantity_is_no_change(section, stored, wanted, is_same):
    assert holds_all_of({section: {"cpu": stored}}, {section: {"cpu": wanted}}) is is_same
