"""The scripts choose their preset by the machine, which stand-in programs describe here."""

import os
import subprocess
import tempfile
import unittest
from pathlib import Path

LIBRARY = Path(__file__).parents[2] / "scripts" / "lib" / "build.sh"


def chosen(amd_gpu: bool, cuda: bool, asked: str = "") -> str:
    programs = {
        "hipcc": "true",
        "rocm_agent_enumerator": "echo gfx000" + ("; echo gfx90a" if amd_gpu else ""),
        "nvcc": "true",
        "nvidia-smi": "true" if cuda else "false",
    }
    with tempfile.TemporaryDirectory() as directory:
        for name, body in programs.items():
            Path(directory, name).write_text(f"#!/bin/sh\n{body}\n")
            Path(directory, name).chmod(0o755)
        return subprocess.run(
            ["bash", "-euc", 'source "$0"; echo "$preset ${build##*/}"', LIBRARY],
            env={"PATH": f"{directory}:{os.environ['PATH']}", "FMHA_PRESET": asked},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            check=False,
        ).stdout.strip()


class Preset(unittest.TestCase):
    def test_hip_is_for_an_amd_gpu_without_cuda(self) -> None:
        self.assertEqual(chosen(amd_gpu=True, cuda=False), "hip build-hip")
        self.assertEqual(chosen(amd_gpu=True, cuda=True), "default build")
        self.assertEqual(chosen(amd_gpu=False, cuda=False), "default build")

    def test_the_environment_overrides_the_machine(self) -> None:
        self.assertEqual(chosen(amd_gpu=True, cuda=False, asked="cpu"), "cpu build-cpu")
        self.assertIn("FMHA_PRESET=rocm is no preset", chosen(True, False, asked="rocm"))


if __name__ == "__main__":
    unittest.main()
