"""Installs conda-forge's CmdStan and its compiler into a folder, with no conda or micromamba."""

import asyncio
import sys

import rattler


async def install(prefix: str) -> None:
    packages = await rattler.solve(
        ["conda-forge"], ["cmdstan>=2.37"], virtual_packages=rattler.VirtualPackage.detect()
    )
    await rattler.install(packages, target_prefix=prefix, show_progress=False)


asyncio.run(install(sys.argv[1]))
