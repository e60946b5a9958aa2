"""`stress -specs`, for an architecture that no test machine has, so that nothing runs."""

import json
import re
import shutil
import subprocess
import unittest
from concurrent.futures import ThreadPoolExecutor

from command_line import PROGRAM
from own_kernels import WithPlugins

TINY = {"family": "portable", "head_dim": 64, "rows": 64, "keys": 32}
NAME = "portable_fwd_fp16_d64_64x32_async_jit"


class Specs(WithPlugins):
    def write(self, *specs: object) -> None:
        (self.scratch / "specs.json").write_text(json.dumps({"specs": specs}))

    def stress(self, flags: str, status: int = 77) -> str:
        done = subprocess.run(
            [PROGRAM, "stress", *flags.split()], cwd=self.scratch, capture_output=True, text=True
        )
        if "FMHA_NVRTC" in done.stderr:
            self.skipTest("NVRTC is not installed")
        self.assertEqual(done.returncode, status, done.stdout + done.stderr)
        return re.sub(r"\s+", " ", done.stdout + done.stderr)


class Compiling(Specs):
    def test_the_default_set_is_built_and_skipped_and_then_cached(self) -> None:
        output = self.stress("-specs=default -arch=sm_87 -workers=2")
        for pipeline in ("sync", "async"):
            for d in (64, 128):
                for rows in (64, 128):
                    self.assertIn(f"fwd {pipeline} fp16 {d} {d} {rows} 64", output)
                    self.assertRegex(output, f"d{d}_{rows}x64_{pipeline}_jit [-0-9 ]*SKIP")
        self.assertIn("8 built, 0 cached", output)
        self.assertIn("0 PASS, 0 FAIL, 8 SKIP", output)
        self.assertIn("0 built, 3 cached", self.stress("-specs=default -arch=sm_87 -num-kernels=3"))

    def test_every_design_compiles(self) -> None:
        hopper = {"family": "hopper", "head_dim": 64, "rows": 128, "keys": 128}
        self.write(
            {**TINY, "pipeline": "tma", "depth": 32},
            {**TINY, "direction": "bwd", "rows": 32, "keys": 64},
            {**TINY, "family": "decode", "keys": 64},
            {**hopper, "keys": 80},
            {**hopper, "direction": "bwd", "pipeline": ["tma", "two_pass"]},
        )
        status = 77 if "none found" in self.call("info").stdout else 0
        self.assertIn(
            "6 built, 0 cached, 0 failed", self.stress("-specs=specs.json -arch=sm_90", status)
        )

    def test_a_bad_spec_has_its_cause_and_the_others_are_built(self) -> None:
        self.write(
            {**TINY, "rows": 40},
            {**TINY, "stages": 30},
            {**TINY, "pipeline": "sync", "stages": 2},
            {**TINY, "family": "hopper"},
            TINY,
        )
        output = self.stress("-specs=specs.json -arch=sm_87", 254)
        self.assertIn("each warp needs a multiple of 16 rows", output)
        needed = (64 + 2 * 30 * 32) * 64 * 2 + 44  # Q, the stages of K and V, and the Place
        self.assertIn(f"needs {needed} bytes of shared memory, and a block has 166912", output)
        self.assertIn('"stages" is 2, and this family and pipeline have only 1', output)
        self.assertIn("it needs wgmma, which sm_87 lacks", output)
        self.assertRegex(output, f"{NAME} [.0-9]+ 16.0 KiB built")
        self.assertIn("0 PASS, 3 FAIL, 2 SKIP", output)

    @unittest.skipUnless(shutil.which("hipcc"), "hipcc is not installed")
    def test_for_amd_the_compiler_itself_runs(self) -> None:
        self.write(TINY)
        (self.scratch / "tmp").mkdir()
        self.set_variable("TMPDIR", str(self.scratch / "tmp"))
        status = 0 if "gfx90a" in self.call("info").stdout else 77
        self.assertIn("16.0 KiB built", self.stress("-specs=specs.json -arch=gfx90a", status))
        self.assertFalse(list((self.scratch / "tmp").glob("fmha_bench*")))

    @unittest.skipUnless(shutil.which("nvcc"), "nvcc is not installed")
    def test_nvcc_may_stand_in_and_has_entries_of_its_own(self) -> None:
        self.write(TINY)
        self.assertIn("1 built", self.stress("-specs=specs.json -arch=sm_87"))
        self.set_variable("FMHA_NVCC", "nvcc")
        self.assertIn("by nvcc: 1 built", self.stress("-specs=specs.json -arch=sm_87"))

    def test_an_absent_compiler_is_a_skip(self) -> None:
        for variable, arch in (
            ("FMHA_NVRTC", "sm_80"),
            ("FMHA_NVCC", "sm_80"),
            ("FMHA_HIPCC", "gfx90a"),
        ):
            self.set_variable(variable, "/no/compiler")
            self.assertIn(variable, self.call(f"stress -specs=default -arch={arch}", 77).stderr)


class Cache(Specs):
    LINE = "-specs=specs.json -arch=sm_87"

    def test_a_damaged_entry_is_rebuilt(self) -> None:
        self.write(TINY)
        self.stress(self.LINE)
        (entry,) = (self.scratch / "cache").iterdir()
        whole = entry.read_bytes()
        for damaged in (whole[:-1], b"", whole[:-99] + bytes([whole[-99] ^ 1]) + whole[-98:]):
            entry.write_bytes(damaged)
            self.assertIn("1 built, 0 cached", self.stress(self.LINE))
        self.assertIn("0 built, 1 cached", self.stress(self.LINE))
        self.assertIn("1 built, 0 cached", self.stress(f"{self.LINE} -arch=sm_121"))

    def test_runs_at_once_leave_one_whole_entry(self) -> None:
        self.write(TINY)
        with ThreadPoolExecutor() as pool:
            for output in pool.map(self.stress, [self.LINE] * 4):
                self.assertIn("0 failed", output)
        self.assertEqual(len(list((self.scratch / "cache").iterdir())), 1)
        self.assertIn("1 cached", self.stress(self.LINE))

    def test_where_it_cannot_be_written_the_build_still_counts(self) -> None:
        self.write(TINY)
        (self.scratch / "cache").write_text("a file")
        output = self.stress(self.LINE)
        self.assertIn("1 built", output)
        self.assertIn("name a directory in FMHA_CACHE_DIR", output)


class Files(Specs):
    def test_a_file_as_people_save_it_reads_like_a_clean_one(self) -> None:
        text = '\ufeff// mine\r\n[{"Family": "PORTABLE", "d": "64", "ROWS": [64, 64.0], "keys": 32}]\r\n'
        (self.scratch / "specs.json").write_text(text, newline="")
        output = self.stress("-specs=specs.json -arch=SM_87")
        self.assertIn(NAME, output)
        self.assertIn("1 spec for sm_87", output)

    def test_bad_input_names_the_file_the_value_and_the_way_out(self) -> None:
        many = list(range(1, 100))
        for spec, parts in [
            ({**TINY, "family": "cutlass"}, ["cutlass", "hopper"]),
            ({**TINY, "pipeline": "two_pass"}, ["two_pass", "async"]),
            ({**TINY, "tile": 3}, ['"tile"', "stages"]),
            ({**TINY, "rows": 10**9}, ['"rows"', "1024"]),
            ({**TINY, "rows": "64; rm"}, ['"rows"']),
            ({**TINY, "rows": [[64]]}, ['"rows" has array']),
            ({**TINY, "warps": 0}, ['"warps": 0']),
            ({**TINY, "d": 64}, ["keep one"]),
            ({"family": "portable"}, ['"head_dim" is missing']),
            ({**TINY, "rows": many, "keys": many}, ["more than 4096"]),
            (7, ["no spec"]),
        ]:
            self.write(TINY, spec)
            self.refusal("stress -specs=specs.json", "specs.json: spec 2", *parts)
        for text in ("", "{}", "[]", '{"cases": []}', "[" * 100000, "[" * 9999 + "]" * 9999):
            (self.scratch / "specs.json").write_text(text)
            self.refusal("stress -specs=specs.json", "specs.json", '"family": "portable"')
        self.refusal("stress -specs=none.json", "cannot be read", "default")
        self.refusal("stress -specs=/dev/zero", "larger than 1 MiB")
        self.refusal("stress -specs=default -arch=sm_70", "-arch=sm_70", "sm_90a")
        self.refusal("stress -specs=default -workers=0", "-workers=0")
        self.refusal("stress -specs=default -backend=cpu", "-backend=cpu")
        self.refusal("stress -arch=sm_80", "add -specs")
        self.refusal("fwd -arch=sm_80", "only to stress")

    def test_the_lists_that_tune_searches_parse(self) -> None:
        for name in ("hopper", "portable"):
            self.assertIn("leaves no spec", self.stress(f"-specs={name} -kernel-filter=^$", 254))


if __name__ == "__main__":
    unittest.main()
