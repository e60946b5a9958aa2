"""Runs the program in a directory of the test's own."""

import json
import os
import subprocess
import tempfile
import time
import unittest
from collections.abc import Callable
from pathlib import Path
from typing import Any

BENCH = os.environ["FMHA_BENCH"]
FAKE_GPUS = os.environ["FMHA_FAKE_GPUS"]
SMALL = ["fwd", "-b=1", "-h=1", "-d=8", "-warmup=0", "-repeat=2", "-cache=warm"]

Done = subprocess.CompletedProcess[str]


def read(path: str | Path) -> Any:
    return json.loads(Path(path).read_text(encoding="utf-8"))


def write(path: str | Path, document: Any) -> None:
    Path(path).write_text(json.dumps(document, indent=1), encoding="utf-8")


def lengths(path: str | Path) -> list[int]:
    return [result["problem"]["s"] for result in read(path)["results"]]


def contents() -> dict[str, bytes]:
    """But for the empty lock that a killed run leaves."""
    names = [name for name in os.listdir() if not name.endswith(".fmha-lock")]
    return {name: Path(name).read_bytes() for name in names}


def wait_until(holds: Callable[[], object], seconds: float = 120) -> None:
    end = time.monotonic() + seconds
    while not holds():
        if time.monotonic() > end:
            raise TimeoutError(f"waited {seconds} s")
        time.sleep(0.02)


class Scratch(unittest.TestCase):
    def setUp(self) -> None:
        directory = tempfile.TemporaryDirectory()
        self.addCleanup(directory.cleanup)
        self.addCleanup(os.chdir, os.getcwd())
        os.chdir(directory.name)

    def call(self, *command: str, status: int = 0, says: str = "", **variables: str) -> Done:
        done = subprocess.run(
            command, capture_output=True, text=True, env=os.environ | variables, timeout=300
        )
        self.assertEqual(done.returncode, status, done.stderr)
        self.assertIn(says, " ".join(done.stderr.split()))
        return done

    def cpu(self, *flags: str, status: int = 0, says: str = "") -> Done:
        return self.call(BENCH, *SMALL, "-backend=cpu", *flags, status=status, says=says)

    def fake(self, *flags: str, status: int = 0, says: str = "", **variables: str) -> Done:
        return self.call(FAKE_GPUS, *SMALL, *flags, status=status, says=says, **variables)

    def merge(self, *words: str, status: int = 0, says: str = "") -> Done:
        return self.call(BENCH, "merge", *words, status=status, says=says)

    def hang(self, length: int, *flags: str, **variables: str) -> subprocess.Popen[bytes]:
        """A run on fake GPUs that has reached -s=length and stays there."""
        Path("hung").unlink(missing_ok=True)
        process = subprocess.Popen(
            [FAKE_GPUS, *SMALL, *flags],
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env=os.environ | variables | {"FAKE_HANG": str(length)},
        )
        self.addCleanup(process.wait)
        self.addCleanup(process.kill)
        wait_until(Path("hung").exists)
        Path("hung").unlink()
        return process

    def kill_at(self, length: int, *flags: str) -> None:
        process = self.hang(length, *flags)
        process.kill()
        process.wait()
