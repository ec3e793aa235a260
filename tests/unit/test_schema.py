import pytest

from gpu_lifecycle.model.objects import Kind
from gpu_lifecycle.plan.schema import accepts_all_of, misfits
from tests.support import objects

TEXT, NUMBER = {"type": "string"}, {"type": "integer"}


def crd(properties, **spec):
    schema = {"type": "object", "properties": {"spec": {"type": "object", "properties": properties, **spec}}}
    return objects.crd("example.com", "Gadget", schema)


@pytest.mark.parametrize(
    ("spec", "problems"),
    [
        ({"size": 1, "modes": ["on"]}, []),
        ({"size": 1.0}, []),
        ({"size": True}, ["spec.size must be of type integer"]),
        ({"size": 1, "modes": ["on", "dim"]}, ["spec.modes[1] must be one of on, off"]),
        ({"sise": 1}, ["spec.size is required", "spec.sise is not a known field. Did you mean 'size'?"]),
    ],
)
def test_misfits(spec, problems):
    definition = crd(
        {"size": NUMBER, "modes": {"type": "array", "items": {**TEXT, "enum": ["on", "off"]}}}, required=["size"]
    )
    assert misfits(Kind("example.com", "Gadget").new("a", spec=spec), definition) == problems


@pytest.mark.parametrize(
    ("newer", "is_safe"),
    [
        (crd({"a": {**TEXT, "description": "new words"}}), True),
        (crd({"a": TEXT, "b": TEXT}), True),
        (crd({}), False),
        (crd({"a": NUMBER}), False),
        (crd({"a": TEXT}, required=["a"]), False),
        (crd({"a": {**TEXT, "enum": ["x"]}}), False),
        (crd({"a": {**TEXT, "maxLength": 3}}), False),
    ],
)
def test_a_borrowed_crd_is_replaced_only_by_one_that_accepts_all_it_did(newer, is_safe):
    assert accepts_all_of(newer, crd({"a": TEXT})) == is_safe
