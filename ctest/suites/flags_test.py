"""Flags from the command line to their effect: on the dumped tensors, the JSON and the table."""

import math
import re
import struct
import time
import unittest
from collections.abc import Callable
from pathlib import Path
from typing import Any

from command_line import CommandLine, Rows

DOCS = Path(__file__).parents[2] / "docs"
S, S_K, D = 5, 7, 8
SMALL = f"-b=1 -h=1 -s={S} -s_k={S_K} -d={D} -warmup=0 -repeat=1"


class Dumps(CommandLine):
    def dump(self, flags: str, direction: str = "bwd") -> dict[str, Rows]:
        self.call(f"{direction} {SMALL} -backend=cpu -dump=t.st {flags}")
        return self.read_dump("t.st")

    def assert_attends(self, t: dict[str, Rows], delta: float) -> None:
        scale = {name: t.get(f"{name}_scale", [[1.0]])[0][0] for name in "qkvo"}
        factor = scale["q"] * scale["k"] / math.sqrt(D)
        for q, o in zip(t["q"], t["o"], strict=True):
            weights = [math.exp(factor * sum(a * b for a, b in zip(q, k))) for k in t["k"]]
            for c in range(D):
                want = scale["v"] * sum(w * v[c] for w, v in zip(weights, t["v"])) / sum(weights)
                self.assertAlmostEqual(scale["o"] * o[c], want, delta=delta)


class Tensors(Dumps):
    def test_o_is_the_attention_that_the_flags_describe(self) -> None:
        def usual(x: float) -> float:
            return x / math.sqrt(D)

        scores: dict[str, Callable[[float, int, int], float]] = {
            "": lambda x, i, j: usual(x),
            "-iperm=0 -operm=0 -vlayout=c -deterministic": lambda x, i, j: usual(x),
            "-scale=0.9": lambda x, i, j: 0.9 * x,
            "-scale_s=-0.2": lambda x, i, j: -0.2 * x,
            "-logits_soft_cap=0.5": lambda x, i, j: 0.5 * math.tanh(usual(x) / 0.5),
            "-mask=causal": lambda x, i, j: usual(x) if j <= i else -math.inf,
            "-mask=b:1,0": lambda x, i, j: usual(x) if i + 1 <= j <= i + 2 else -math.inf,
            "-kv_eff_lens=3": lambda x, i, j: usual(x) if j < 3 else -math.inf,
            "-bias=e -dbias": lambda x, i, j: usual(x) + t["bias"][i][j],
            "-bias=a": lambda x, i, j: usual(x) - abs(i + S_K - S - j) / 256,
            "-dropout=0.5": lambda x, i, j: usual(x),
        }
        for flags, score in scores.items():
            t = self.dump(flags)
            for i, q in enumerate(t["q"]):
                products = [sum(a * b for a, b in zip(q, k)) for k in t["k"]]
                weights = [math.exp(score(x, i, j)) for j, x in enumerate(products)]
                total = sum(weights)
                self.assertAlmostEqual(t["lse"][0][i], math.log(total), delta=1e-3, msg=flags)
                if "dropout" in flags:
                    weights = [2 * w * keep for w, keep in zip(weights, t["keep"][i])]
                for c in range(D):
                    want = sum(w * v[c] for w, v in zip(weights, t["v"]) if w > 0) / total
                    self.assertAlmostEqual(t["o"][i][c], want, delta=5e-3, msg=flags)

    def test_the_dropout_mask_follows_its_seed_and_offset_wherever_they_are_kept(self) -> None:
        plain, seed, offset, both, in_memory = (
            str(self.dump(f"-p_drop=0.5 {flags}")["keep"])
            for flags in (
                "",
                "-drop_seed=2",
                "-drop_offset=9",
                "-drop_seed=2 -drop_offset=9",
                "-drop_seed=2 -drop_offset=9 -drop_prefs",
            )
        )
        self.assertEqual(len({plain, seed, offset, both}), 4)
        self.assertEqual(in_memory, both)

    def test_each_style_fills_its_own_tensor(self) -> None:
        plain = self.dump("")
        for name in ("q", "k", "v", "do"):
            styled = self.dump(f"--init-style-{name}=d")
            for other in ("q", "k", "v", "do"):
                columns = [[0, 1, 2, 3] * 2] * len(plain[name])
                self.assertEqual(styled[other], columns if other == name else plain[other])
        self.assertEqual(self.dump("--init-style=s")["q"], [[row % 4] * D for row in range(S)])

    def test_inputs_follow_the_seed_and_init(self) -> None:
        self.assertEqual(self.dump("-seed=11939")["q"], self.dump("")["q"])
        self.assertNotEqual(self.dump("-seed=1")["q"], self.dump("")["q"])
        self.assertEqual({x for row in self.dump("-init=ui")["k"] for x in row}, {-2, -1, 0, 1, 2})


class EightBits(Dumps):
    def test_each_precision_has_its_types_and_attends_with_its_scales(self) -> None:
        for prec, types, delta in (
            ("fp8", ["F8_E4M3", "F8_E4M3", "F8_E4M3", "BF16"], 0.15),
            ("bf8", ["F8_E5M2", "F8_E5M2", "F8_E5M2", "BF16"], 0.3),
            ("fp8bf16", ["F8_E4M3", "BF16", "F8_E4M3", "BF16"], 0.08),
        ):
            self.assert_attends(self.dump(f"-prec={prec}", "fwd"), delta)
            self.assert_attends(self.dump(f"-prec={prec}"), delta)
            self.assertEqual([self.dtypes[name] for name in ("k", "o", "do", "dq")], types)

    def test_a_range_is_the_value_of_the_largest_code(self) -> None:
        auto = self.dump("-prec=fp8")
        for name in "qkv":
            self.assertEqual(max(abs(x) for row in auto[name] for x in row), 448)
        self.assertEqual(auto["o_scale"], auto["v_scale"])
        for name in "qkvo":
            self.assertEqual(self.dump(f"-prec=fp8 -range_{name}=7")[f"{name}_scale"], [[1 / 64]])
        for flag in ("-squant=0", "-qscale=n"):
            t = self.dump(f"-prec=fp8 {flag}")
            self.assertEqual({t[name][0][0] for name in t if name.endswith("_scale")}, {1})

    def test_an_output_past_its_range_saturates(self) -> None:
        o = self.dump("-prec=fp8 -init-style-v=1 -range_o=0.5", "fwd")["o"]
        self.assertEqual(o, [[448] * D] * S)


class Cache(Dumps):
    def test_splits_pages_slots_and_appending_leave_the_dump_logical(self) -> None:
        plain = self.dump("", "fwd")
        for flags in (
            "-num_splits=3",
            "-page_block_size=1",
            "-page_block_size=4 -cache_batch_idx -vlayout=c -iperm=0 -s_kpad=9",
            "-cache_batch_idx -mode=1",
            "-s_knew=3",
            f"-s_knew={S_K} -page_block_size=2",
        ):
            t = self.dump(flags, "fwd")
            self.assertEqual([t[name] for name in "qkv"], [plain[name] for name in "qkv"], flags)
            self.assert_attends(t, 5e-3)

    def test_rope_turns_the_pairs_of_q_and_of_the_new_keys_at_their_positions(self) -> None:
        def turned(row: list[float], position: int) -> list[float]:
            result = list(row)
            angles = zip(pairs, t["rotary_cos"][position], t["rotary_sin"][position], strict=True)
            for (x, y), cos, sin in angles:
                self.assertAlmostEqual(math.hypot(cos, sin), 1, delta=1e-3)
                result[x], result[y] = row[x] * cos - row[y] * sin, row[y] * cos + row[x] * sin
            return list(struct.unpack(f"{D}e", struct.pack(f"{D}e", *result)))

        plain, old = self.dump("", "fwd"), S_K - 2
        for flags, pairs, step in (
            ("", [(0, 1), (2, 3), (4, 5)], 0),
            ("-rotary_interleaved=0 -page_block_size=3", [(0, 3), (1, 4), (2, 5)], 0),
            ("-mask=2", [(0, 1), (2, 3), (4, 5)], 1),
        ):
            t = self.dump(f"-s_knew=2 -rotary_dim=6 {flags}", "fwd")
            self.assertEqual((t["q_unrotated"], t["k_unrotated"]), (plain["q"], plain["k"]))
            self.assertEqual(t["q"], [turned(q, old + step * i) for i, q in enumerate(plain["q"])])
            keys = [k if j < old else turned(k, j) for j, k in enumerate(plain["k"])]
            self.assertEqual(t["k"], keys)
            if step == 0:
                self.assert_attends(t, 5e-3)


class Runs(CommandLine):
    def result(self, flags: str, status: int = 0) -> Any:
        return self.document(f"fwd {SMALL} {flags}", status)["results"][0]

    def test_tolerances_decide_the_verdict(self) -> None:
        self.assertEqual(self.result("-rtol=1e-9 -atol=1e-9", 254)["status"], "fail")
        self.assertEqual(self.result("-rtol=1e-9 -atol=0.1")["status"], "pass")
        self.assertEqual(self.result("-rtol=0.5 -atol=1e-9")["status"], "pass")

    def test_each_spelling_of_the_check(self) -> None:
        for flags in ("-v=1", "-v=auto", "-v=0 --verify"):
            self.assertEqual(self.result(flags)["status"], "pass")
        for flags in ("-v=0", "--skip-reference"):
            self.assertEqual(self.result(flags)["status"], "unverified")

    def test_repeats_are_the_samples(self) -> None:
        for flags, count in (("-repeat=3", 3), ("--iterations=7", 7)):
            self.assertEqual(len(self.result(flags)["time_ms"]["samples"]), count)
        self.assertGreater(len(self.result("-repeat=auto")["time_ms"]["samples"]), 1)

    def test_a_sustained_load_lasts_as_long_as_asked(self) -> None:
        started = time.monotonic()
        self.result("-sustained=0.4")
        self.assertGreater(time.monotonic() - started, 0.4)

    def test_a_cases_command_repeats_how_it_was_timed(self) -> None:
        flags = ["-timer=cpu", "-cache=warm", "-sm-count=1", "-warmup=2", "-timeout=99"]
        self.assertLessEqual(set(flags), set(self.result(" ".join(flags))["command"].split()))

    def test_kname_and_verbose_add_to_the_table(self) -> None:
        plain, named, verbose = (
            self.call(f"fwd {SMALL} -backend=emu32 {flag}").stdout
            for flag in ("", "-kname", "-verbose")
        )
        self.assertNotIn("decode_fwd", plain)
        self.assertIn("decode_fwd", named)
        self.assertNotIn("workspace", named)
        self.assertRegex(verbose, r"shared memory bytes \d+, registers \S+, workspace \d")

    def test_inference_flags_reach_the_result_and_ck_tiles_line(self) -> None:
        flags = {"num_splits": 2, "page_block_size": 3, "cache_batch_idx": 1, "s_knew": 4}
        flags |= {"rotary_dim": 6, "rotary_interleaved": 0, "range_p": 2}
        line = " ".join(["-prec=fp8", *(f"-{name}={value}" for name, value in flags.items())])
        result = self.result(line)
        self.assertLessEqual(flags.items(), result["problem"].items())
        self.assertLessEqual(set(line.split()), set(result["command"].split()))
        self.assertEqual(set(result["validation"]), {"o", "lse", "k_cache", "v_cache"})
        self.assertIn(
            "qscale:pt, mask:n, v:r, rotary_dim:6(half), num_splits:2, page_block_size:3, "
            "cache_batch_idx:1, ",
            self.call(f"{SMALL} {line} -backend=cpu -format=ck").stdout,
        )

    def test_commands_that_use_one_gpu_refuse_all_of_them(self) -> None:
        for command in ("info", "stress", "fuzz", "selftest", "compare a b"):
            self.assertIn("uses one GPU", self.call(f"{command} -device=all", 255).stderr)


class Help(CommandLine):
    def test_the_manual_names_every_flag_and_command_and_has_every_page(self) -> None:
        usage, manual = self.call("--help=all").stdout, (DOCS / "reference/cli.md").read_text()
        flags = re.findall(r"(?m)^  -(\S+?)=", usage)
        self.assertIn("columns", flags)
        for flag in flags:
            self.assertIn(f"`{re.sub('^init-style(?=-[kvd])', '', flag)}`", manual)
        for command in re.findall(r"(?m)^  fmha_bench ([a-z]+) ", usage):
            self.assertRegex(manual, rf"(?m)^fmha_bench (\[fwd\|)?\[?{command}\b")
        for page in re.findall(r"\w+/\w+\.md", usage):
            self.assertTrue((DOCS / page).exists(), page)

    def test_a_command_shows_only_its_own_flags(self) -> None:
        usage = self.call("report --help").stdout
        self.assertEqual(re.findall(r"(?m)^  -(\S+?)=", usage), ["format", "o"])

    def test_the_examples_that_run_cases_are_valid(self) -> None:
        examples = self.call("--help=all").stdout.split("Examples:")[1]
        lines = re.findall(r"(?m)^  fmha_bench ((?:[fb]wd |-).*?)  ", examples)
        self.assertGreater(len(lines), 5)
        for line in lines:
            self.assertNotIn("invalid", self.call(f"{line} -dry-run").stdout)


if __name__ == "__main__":
    unittest.main()
