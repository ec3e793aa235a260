"""The guide in docs/how-to/entries.md, followed to the letter."""

import re
import sys
import tomllib

import pytest
import yaml

from gpu_lifecycle import catalog
from gpu_lifecycle.model.errors import ConfigError
from gpu_lifecycle.model.objects import Ref
from tests.decisions.charts import HOME, WIDGET, hold, hook_job, widgets
from tests.decisions.scenes import no_writes
from tests.fake import addons
from tests.support import objects
from tests.support.sources import CHECKOUT, write_chart

GUIDE = dict(re.findall(r"(?s)```(\w+)\n(.*?)```", (CHECKOUT / "docs/how-to/entries.md").read_text()))


def forget_packages():
    sys.modules.pop("widgets_addon", None)
    catalog._stated.cache_clear()
    vars(catalog.CATALOG).pop("_entries", None)


@pytest.fixture
def package(tmp_path, monkeypatch):
    """The guide's package, laid out as pip installs it."""
    record = tmp_path / "site" / "widgets_addon-1.0.dist-info"
    record.mkdir(parents=True)
    (record / "METADATA").write_text("Name: widgets-addon\nVersion: 1.0\n")
    [(group, points)] = tomllib.loads(GUIDE["toml"])["project"]["entry-points"].items()
    (record / "entry_points.txt").write_text(f"[{group}]\n" + "".join(f"{k} = {v}\n" for k, v in points.items()))
    (record.parent / "widgets_addon.py").write_text(GUIDE["python"])
    monkeypatch.syspath_prepend(record.parent)
    forget_packages()
    yield record
    forget_packages()


def test_the_stack_files_way(fake, fake_stack):
    before, own = fake.inventory(), WIDGET.new("own", HOME)
    write_chart(fake_stack.root / "charts" / "widgets", addons.manifest_text([*widgets(), own]))
    fake_stack.configure({**yaml.safe_load(GUIDE["yaml"])["gpu-lifecycle:addons"], "kueue": addons.kueue()}).up().ok()
    hold(fake, own, "example.org/cleanup")
    fake.delete(Ref.of(widgets()[-3]))

    assert fake_stack.destroy().ok().logged("strip") == ["Widget widgets/own"]
    assert fake.inventory() == before


def test_a_packages_entry_adds_its_checks_to_those_of_any_chart(fake, fake_stack, package):
    before, hooks = fake.inventory(), [hook_job(name, "pre-install") for name in ("widgets-upgrade-crds", "setup")]
    assert "widgets" in catalog.CATALOG.listable
    assert fake_stack.configure({"widgets": [*widgets(), *hooks]}).up().ok().logged("run") == ["Job widgets/setup"]
    pod = objects.pod("player")
    pod["metadata"]["labels"] = {"toys.example.org/widget": "a"}
    theirs = [Ref.of(fake.create(obj)) for obj in (pod, WIDGET.new("a", "default"))]

    with no_writes(fake):
        fake_stack.destroy().refused("workloads-running", "Pod default/player", "[user-objects-at-risk]")
        package.rename(hidden := package.with_suffix(".hidden"))
        forget_packages()
        fake_stack.destroy().fails("came from a Python package that is not installed here")

    hidden.rename(package)
    forget_packages()
    fake.delete(*theirs)
    fake_stack.destroy().ok()
    assert fake.inventory() == before


@pytest.mark.parametrize(
    ("module", "name", "complaint"),
    [
        ("import nothing_of_the_kind", "widgets", "cannot be loaded: ModuleNotFoundError"),
        ("ENTRY = 1", "widgets", "is not an Entry of that name"),
        ("from gpu_lifecycle.catalog.kueue import ENTRY", "kueue", "has that name already"),
    ],
)
def test_a_faulty_package_is_named(package, module, name, complaint):
    (package.parent / "widgets_addon.py").write_text(module)
    (package / "entry_points.txt").write_text(f"[gpu_lifecycle.addons]\n{name} = widgets_addon:ENTRY\n")
    with pytest.raises(ConfigError, match=f"The package widgets-addon .*{complaint}"):
        list(catalog.CATALOG)
