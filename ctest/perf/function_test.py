"""fmha_bench_add_perf_test() in another project. The arguments are fmha_bench, cmake, ctest."""

import itertools
import json
import os
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path
from typing import Any
from unittest import mock

ROOT = Path(__file__).resolve().parents[2]
BENCH, CMAKE, CTEST = (sys.argv.pop(1) for _ in range(3))
SUITE = {"cases": [{"direction": "fwd", "b": 1, "h": 1, "s": [96, 128], "d": 32}]}


def run(*words: Any, cwd: Path | None = None) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        words, cwd=cwd, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    )


def set_times(path: Path, ms: float) -> None:
    file = json.loads(path.read_text())
    for result in file["results"]:
        result["time_ms"].update(median=ms, samples=[ms] * 20)
    path.write_text(json.dumps(file))


class InProject(unittest.TestCase):
    def setUp(self) -> None:
        scratch = tempfile.TemporaryDirectory(prefix="a project, ")
        self.addCleanup(scratch.cleanup)
        self.source = Path(scratch.name)
        self.build = self.source / "build"
        (self.source / "suite.json").write_text(json.dumps(SUITE))

    def configure(self, arguments: str) -> subprocess.CompletedProcess[str]:
        (self.source / "CMakeLists.txt").write_text(f"""
            cmake_minimum_required(VERSION 3.25)
            project(user NONE)
            add_executable(fmha_bench::fmha_bench IMPORTED)
            set_target_properties(fmha_bench::fmha_bench PROPERTIES IMPORTED_LOCATION "{BENCH}")
            include("{ROOT}/cmake/FmhaBenchPerf.cmake")
            enable_testing()
            fmha_bench_add_perf_test(attention {arguments})
        """)
        return run(CMAKE, "-S", self.source, "-B", self.build)

    def expect(self, outcome: subprocess.CompletedProcess[str], passes: bool, *texts: str) -> None:
        self.assertEqual(outcome.returncode == 0, passes, outcome.stdout)
        for text in texts:
            self.assertIn(text, outcome.stdout)

    def ctest(self) -> subprocess.CompletedProcess[str]:
        return run(CTEST, "--test-dir", self.build, "-L", "perf", "-V")

    def record_from(self, files: str) -> subprocess.CompletedProcess[str]:
        return run(CMAKE, f"-DFROM={files}", "-P", "build/perf/attention.cmake", cwd=self.source)

    def baseline(self) -> list[Path]:
        return sorted(self.source.glob("baselines/attention/*/*"))


class PerfFunction(InProject):
    def test_skips_records_passes_and_fails(self) -> None:
        self.expect(self.configure("CONFIG suite.json BACKEND cpu RUNS 2"), True)
        self.expect(self.ctest(), True, "Skipped", "no baseline for", "record-attention")

        self.expect(run(CMAKE, "--build", self.build, "-t", "record-attention"), True)
        self.assertEqual([path.name for path in self.baseline()], ["1.json", "2.json"])
        self.assertNotIn(BENCH, self.baseline()[0].read_text())

        # Far past any noise, so that no verdict depends on the clock.
        for path in self.baseline():
            set_times(path, 1e6)
        self.expect(self.ctest(), True, "Passed", "no regression: 2 faster")
        for path in self.baseline():
            set_times(path, 1e-15)
        self.expect(self.ctest(), False, "timing 2 suspects again", "REGRESSION: 2 slower")

    def test_a_mistake_fails_and_is_not_skipped(self) -> None:
        self.expect(self.configure("CONFIG suite.json BACKEND cpv"), True)
        self.expect(self.ctest(), False, "-backend=cpv")
        self.expect(self.configure("CONFIG suite.json TRESHOLD 2"), False, "TRESHOLD")
        self.expect(self.configure("CONFIG suite.json RUNS 0"), False, "RUNS 0")

    def test_takes_a_baseline_from_files_and_keeps_it_through_bad_ones(self) -> None:
        self.expect(self.configure("CONFIG suite.json BACKEND cpu"), True)
        for name in "abc":
            flags = ["-config=suite.json", "-backend=cpu", f"-jsonfile={name}.json"]
            self.expect(run(BENCH, *flags, cwd=self.source), True)
        self.expect(self.record_from("a.json,b.json,c.json"), True, "recorded 3 files")
        self.expect(self.record_from("a.json"), True)
        kept = {path: path.read_text() for path in self.baseline()}
        self.assertEqual(len(kept), 1)

        other = json.loads((self.source / "b.json").read_text())
        other["device"]["name"] = "Another GPU (80 GB)"
        (self.source / "b.json").write_text(json.dumps(other))
        (self.source / "c.json").write_text('{"schema_version": 1, "resu')
        for files, cause in [("a.json,b.json", "Another GPU"), ("a.json,c.json", "c.json")]:
            self.expect(self.record_from(files), False, cause)
            self.assertEqual({path: path.read_text() for path in self.baseline()}, kept)

        self.expect(self.record_from("b.json"), True, "baselines/attention/another-gpu-80-gb")
        self.assertEqual(len(self.baseline()), 2)

    def test_shipped_baselines_open_have_times_and_raise_no_alarm_against_each_other(self) -> None:
        directories = sorted(ROOT.glob("configs/baselines/*/*/"))
        self.assertTrue(directories)
        for directory in directories:
            files = ",".join(map(str, directory.glob("*.json")))
            outcome = run(BENCH, "compare", files, files)
            self.expect(outcome, True, "geometric mean 1.000")
            self.assertRegex(outcome.stdout, r"no regression: \d+ same\n")
            for pair in itertools.permutations(directory.glob("*.json"), 2):
                self.expect(run(BENCH, "compare", *pair), True)


class WithoutGpu(InProject):
    def test_skips_where_the_backend_cannot_run(self) -> None:
        if run(BENCH, "fwd", "-backend=native", "-s=64", "-v=0").returncode != 77:
            self.skipTest("this machine has a GPU")
        self.expect(self.configure("CONFIG suite.json"), True)
        self.expect(self.ctest(), True, "Skipped", "-backend=native cannot run here")

    def test_fails_where_the_gpu_of_configure_time_is_lost(self) -> None:
        if run(BENCH, "info", "-device=0").returncode != 77:
            self.skipTest("this machine has a GPU")
        for tool, listing in [("nvidia-smi", "GPU 0: Any"), ("rocm_agent_enumerator", "gfx942")]:
            self.build = self.source / f"build for {tool}"
            (self.source / tool).write_text(f"#!/bin/sh\necho {listing}\n")
            (self.source / tool).chmod(0o755)
            with mock.patch.dict(os.environ, PATH=f"{self.source}:{os.environ['PATH']}"):
                self.expect(self.configure("CONFIG suite.json"), True)
            (self.source / tool).unlink()
            self.expect(self.ctest(), False, "had a GPU", "cannot run here")
        self.expect(self.configure("CONFIG suite.json BACKEND auto"), True)
        self.expect(self.ctest(), False, "had a GPU")
        self.expect(run(CMAKE, "-DFMHA_BENCH_REQUIRE_GPU=OFF", self.build), True)
        self.expect(self.ctest(), True, "Skipped")


if __name__ == "__main__":
    unittest.main()
