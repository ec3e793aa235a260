"""This module installs a tool from conda-forge, with no need for conda itself."""

import asyncio
from pathlib import Path

from gpu_lifecycle.model.errors import ToolError
from gpu_lifecycle.toolchain.locate import cache_root

_DEADLINE_SECONDS = 900


def install_package(spec: str, home: Path) -> None:
    try:
        asyncio.run(asyncio.wait_for(_install(spec, home), _DEADLINE_SECONDS))
    except Exception as error:  # rattler's errors share no base class.
        raise ToolError(f"could not install {spec} ({str(error).strip() or type(error).__name__})") from error


async def _install(spec: str, home: Path) -> None:
    import rattler

    cache = cache_root() / "conda"
    records = await rattler.solve(
        ["conda-forge"],
        [spec],
        gateway=rattler.Gateway(cache_dir=cache / "index"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, home, cache_dir=cache / "packages", show_progress=True)
