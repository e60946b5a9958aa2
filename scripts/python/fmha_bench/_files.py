"""Finds what CMake has built for this package."""

import os
from pathlib import Path


def compiled_file(name: str) -> str:
    """From the build directory in FMHA_BUILD, or else from where pip has put it."""
    chosen = os.environ.get("FMHA_BUILD")
    path = (Path(chosen) if chosen else Path(__file__).with_name("_compiled")) / name
    if not path.is_file():
        raise FileNotFoundError(
            f"there is no {path}; run `pip install .` in fmha_bench's sources, or build them and "
            "give the build directory in FMHA_BUILD"
        )
    return str(path)
