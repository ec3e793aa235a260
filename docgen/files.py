"""This module lists the files that are generated from the code, with the text that each should have."""

import json
from pathlib import Path

from docgen import commands, findings, schema, settings
from docgen.markdown import filled

CHECKOUT = Path(__file__).parents[1]


def generated_files() -> dict[Path, str]:
    pages = {
        CHECKOUT / "docs/reference/commands.md": commands.blocks(),
        CHECKOUT / "docs/reference/findings.md": findings.blocks(),
        CHECKOUT / "docs/reference/settings.md": settings.blocks(),
    }
    return {
        CHECKOUT / "src/gpu_lifecycle/stack.schema.json": json.dumps(schema.stack_file(), indent=2) + "\n",
        **{path: filled(path.read_text(encoding="utf-8"), blocks) for path, blocks in pages.items()},
    }
