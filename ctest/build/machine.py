"""Describes a machine to the build by stand-ins for the programs that it asks."""

import os
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]

# As `nvcc --list-gpu-code` gives them.
CODES = {
    "11.8": "35 50 61 70 75 80 86 87 89 90",
    "12.0": "50 61 70 75 80 86 87 89 90",
    "13.0": "75 80 86 87 88 89 90 100 110 103 120 121",
}


@dataclass(frozen=True)
class Machine:
    nvidia: str = ""  # compute capabilities, with spaces between
    amd: str = ""  # architectures
    cuda: str = "13.0"
    hipcc_knows: str = "gfx90a gfx1030"

    def run(self, *words: str | Path, **variables: str) -> tuple[int, str]:
        """The status, and all output on one line. $BIN is the stand-ins' directory."""
        offloads = "|".join(f"*={name}\\ *" for name in self.hipcc_knows.split())
        programs = {
            "nvidia-smi": f"printf '%s\\n' {self.nvidia}" if self.nvidia else "exit 9",
            "nvcc": f"[ $1 = --version ] && echo 'release {self.cuda}, V{self.cuda}.76' ||"
            f" printf 'sm_%s\\n' {CODES[self.cuda]}",
            "rocm_agent_enumerator": f"printf '%s\\n' gfx000 {self.amd}",
            "hipcc": f'case "$*" in {offloads}) ;; *) echo "error: invalid ID" >&2; exit 1; esac',
        }
        with tempfile.TemporaryDirectory() as directory:
            for name, body in programs.items():
                Path(directory, name).write_text(f"#!/bin/sh\n{body}\n")
                Path(directory, name).chmod(0o755)
            done = subprocess.run(
                words,
                env={"PATH": f"{directory}:{os.environ['PATH']}", "BIN": directory, **variables},
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
                check=False,
            )
        return done.returncode, " ".join(done.stdout.split())
