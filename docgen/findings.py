"""This module writes the tables of the findings page.

The ids, and what a waiver does, come from the source. The meaning of each id is in findings.yaml.
"""

from pathlib import Path

from docgen.finding_ids import all_ids
from docgen.markdown import code_list, table
from gpu_lifecycle.model.findings import BINDABLE, WAIVABLE
from gpu_lifecycle.model.yamlfile import read_mapping

Sections = dict[str, dict[str, str]]


def blocks() -> dict[str, str]:
    sections = entries_of(all_ids(), read_mapping(Path(__file__).with_name("findings.yaml")))
    blockers = sections.pop("blockers")
    waivable = [(f"`{name}`", text, _effect(name)) for name, text in sorted(blockers.items()) if name in WAIVABLE]
    sections["firm-blockers"] = {name: text for name, text in blockers.items() if name not in WAIVABLE}
    return {
        "waivable-blockers": table(("Id", "Meaning", "Waive it to"), waivable),
        **{
            section: table(("Id", "Meaning"), ((f"`{name}`", text) for name, text in sorted(entries.items())))
            for section, entries in sections.items()
        },
    }


def entries_of(ids: set[str], sections: Sections) -> Sections:
    """Return the entries of exactly these ids, so that the page lists what the source reports and nothing else."""
    described = {name for entries in sections.values() for name in entries}
    if missing := (ids - described) | (WAIVABLE.keys() - sections["blockers"].keys()):
        raise ValueError(f"Describe {code_list(sorted(missing))} in docgen/findings.yaml, and run `make docs`.")
    return {title: {name: entries[name] for name in entries.keys() & ids} for title, entries in sections.items()}


def _effect(name: str) -> str:
    return f"{WAIVABLE[name]}{' ([bound to one change](#waivers-for-one-change))' if name in BINDABLE else ''}"
