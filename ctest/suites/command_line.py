"""Runs the executable of FMHA_BENCH in a scratch directory."""

import json
import math
import os
import struct
import subprocess
import tempfile
import unittest
from pathlib import Path
from typing import Any

PROGRAM = os.environ["FMHA_BENCH"]
Rows = list[list[float]]
FP8 = {"F8_E4M3": (8, 7), "F8_E5M2": (4, 15)}  # the count of mantissas, and the exponent's bias


def fp8_value(code: int, mantissas: int, bias: int) -> float:
    exponent, mantissa = divmod(code % 128, mantissas)
    magnitude = math.ldexp((exponent > 0) + mantissa / mantissas, max(exponent, 1) - bias)
    return -magnitude if code >= 128 else magnitude


class CommandLine(unittest.TestCase):
    def setUp(self) -> None:
        directory = tempfile.TemporaryDirectory()
        self.addCleanup(directory.cleanup)
        self.scratch = Path(directory.name)

    def call(self, line: str, status: int = 0) -> subprocess.CompletedProcess[str]:
        done = subprocess.run(
            [PROGRAM, *line.split()], cwd=self.scratch, capture_output=True, text=True
        )
        self.assertEqual(done.returncode, status, f"{line}\n{done.stdout}{done.stderr}")
        return done

    def document(self, line: str, status: int = 0) -> Any:
        return json.loads(self.call(f"{line} -backend=cpu -jsonfile=-", status).stdout)

    def read_dump(self, file: str) -> dict[str, Rows]:
        """The stored numbers of each tensor. It also fills `dtypes` and `shapes`."""
        self.dtypes, self.shapes = {}, {}
        data = (self.scratch / file).read_bytes()
        start = 8 + int.from_bytes(data[:8], "little")
        tensors = {}
        for name, entry in json.loads(data[8:start]).items():
            if name == "__metadata__":
                continue
            dtype = self.dtypes[name] = entry["dtype"]
            self.shapes[name] = entry["shape"]
            code = {"F16": "e", "BF16": "H", "F32": "f", "I32": "i"}.get(dtype, "B")
            first, last = (start + offset for offset in entry["data_offsets"])
            rows = struct.iter_unpack(f"<{entry['shape'][-1]}{code}", data[first:last])
            tensors[name] = [[self.number(x, dtype) for x in row] for row in rows]
        return tensors

    @staticmethod
    def number(stored: Any, dtype: str) -> float:
        if dtype == "BF16":
            (stored,) = struct.unpack("<f", struct.pack("<2H", 0, stored))
        return fp8_value(stored, *FP8[dtype]) if dtype in FP8 else float(stored)
