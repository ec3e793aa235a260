import random

import pytest
from kubernetes.utils import parse_quantity

from gpu_lifecycle.model.managed import holds_all_of
from gpu_lifecycle.model.quantities import amount


def test_amounts_agree_with_the_kubernetes_client():
    chance = random.Random(1)
    for _ in range(300):
        number = chance.choice([chance.randrange(5000), round(chance.random() * 9, 3)])
        text = f"{number}{chance.choice(['', 'n', 'u', 'm', 'k', 'M', 'E', 'Ki', 'Gi', 'Ei', 'e3'])}"
        assert amount(text) == parse_quantity(text), text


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
