"""This module reads what each setting means from the docstring under its field.

pydantic could do that as it builds the classes, but then every run of the Pulumi program would parse their source.
"""

import ast
import inspect
from collections import defaultdict
from functools import cache
from itertools import pairwise

from docgen.markdown import code_list
from gpu_lifecycle.catalog import BUILT_IN
from gpu_lifecycle.catalog.entry import Entry
from gpu_lifecycle.model import settings

# Not from the whole catalog, which also has the entries of whatever packages are installed.
ADDONS = sorted(name for name, entry in BUILT_IN.items() if not entry.chart.is_subchart)
# This key is no field, because profiles are merged before the settings are validated.
EXTENDS = (
    "The paths of profiles, which are files with these same keys that several stacks share. They are merged as Helm "
    "merges values, and the stack file wins. To drop an add-on that a profile lists, set it to `null`."
)


@cache
def meanings(model: type[settings.Settings]) -> dict[str, str]:
    """Return the meaning of each key of a section, with the section's own keys before those that it inherits."""
    found = {}
    for each in model.__mro__[: model.__mro__.index(settings.Settings)]:
        for field, below in pairwise([*ast.parse(inspect.getsource(each)).body[0].body, None]):
            if isinstance(field, ast.AnnAssign):
                if not isinstance(below, ast.Expr):
                    raise ValueError(f"Say what {each.__name__}.{field.target.id} means, in a docstring under it.")
                found[model.model_fields[field.target.id].alias] = " ".join(below.value.value.split())
    if model is settings.AddonSettings:
        found["timeout"] += f" {_default_timeouts()}"
    if model is settings.StackSettings:
        found["addons"] += (
            f" The built-in ones are {code_list(ADDONS)}. Any other name installs a chart of your choice."
        )
        found["extends"] = EXTENDS
    return found


def _default_timeouts() -> str:
    usual, others = Entry("any").timeout, defaultdict(list)
    for name in (name for name in ADDONS if BUILT_IN[name].timeout != usual):
        others[BUILT_IN[name].timeout].append(name)
    parts = (f"{seconds // 60} minutes for {code_list(names)}, " for seconds, names in others.items())
    return f"The default is {''.join(parts)}and otherwise {usual // 60} minutes."
