"""The built-in suites and models hold what they promise, and their tables show it."""

import json
import math
import re
import statistics
import unittest
from typing import Any

from command_line import CommandLine

QUICK = "-warmup=0 -repeat=1"


def table_of(text: str) -> list[dict[str, str]]:
    titles, *rows = text.split("\n\n")[1].splitlines()
    return [dict(zip(re.split("  +", titles), row.split(), strict=True)) for row in rows]


class Suites(CommandLine):
    def same_cases(self, suite: str, flags: str) -> None:
        self.assertEqual(
            self.call(f"-config={suite} -dry-run").stdout, self.call(f"{flags} -dry-run").stdout
        )

    def assert_shows(self, cell: str, value: float) -> None:
        self.assertAlmostEqual(
            float(cell), value, delta=abs(value) * (0.05 if "e" in cell else 0.01)
        )

    def test_bwd_scaling_has_its_shapes(self) -> None:
        listing = self.call("-config=bwd-scaling -dry-run").stdout
        self.assertIn("problem:  -h=8 -d=128 -prec=fp16 -mask=0\n", listing)
        longest = {1: 1024, 2: 512, 4: 256, 8: 128}
        self.assertEqual(
            re.findall(r"(?m)^([fb]wd) +(\d+) +(\d+) ", listing),
            [
                ("bwd", str(b), str(s))
                for b in longest
                for s in (64, 128, 256, 512, 1024)
                if s <= longest[b]
            ],
        )

    def test_bwd_scaling_shows_dq_and_ends_with_the_figures_of_its_results(self) -> None:
        done = self.call(f"-config=bwd-scaling -h=1 -d=16 {QUICK} -backend=cpu -jsonfile=-")
        results = json.loads(done.stdout)["results"]
        for row, result in zip(table_of(done.stderr), results, strict=True):
            self.assert_shows(row["dq min"], result["validation"]["dq"]["min"])
            self.assert_shows(row["dq max"], result["validation"]["dq"]["max"])
            self.assertEqual(row["dq finite"], "yes")

        rates = [result["tflops"] for result in results]
        ((mean, peak),) = re.findall(r"mean (\S+) and peak (\S+) TFLOP/s over 14", done.stderr)
        self.assert_shows(mean, statistics.mean(rates))
        self.assert_shows(peak, max(rates))
        exponents = re.findall(r"(\S+)  -b=(\d)\n", done.stderr)
        self.assertEqual([b for _, b in exponents], ["1", "2", "4", "8"])
        for exponent, b in exponents:
            series = [result for result in results if result["problem"]["b"] == int(b)]
            fit = statistics.linear_regression(
                [math.log(result["problem"]["s"]) for result in series],
                [math.log(result["time_ms"]["median"]) for result in series],
            )
            self.assertAlmostEqual(float(exponent), fit.slope, delta=0.006)

    def test_short_causal_shows_both_times_each_with_its_rate(self) -> None:
        self.same_cases("short-causal", "fwd -prec=bf16 -b=1 -h=32 -mask=1 -s=512,1024,2048,4096")
        done = self.call("-config=short-causal -h=1 -d=16 -s=256 -backend=cpu -jsonfile=-")
        (row,), (result,) = table_of(done.stderr), json.loads(done.stdout)["results"]
        self.assertEqual(len(result["time_ms"]["samples"]), 50)
        self.assertEqual(list(row)[2:6], ["ms", "TFLOP/s", "wall ms", "wall TFLOP/s"])
        self.assert_shows(row["wall TFLOP/s"], result["flops"] / result["wall_ms"] / 1e9)

    def test_columns_come_from_the_flag_and_not_from_the_suite(self) -> None:
        small = f"-b=1 -h=1 -s=16 -d=16 {QUICK} -backend=cpu"
        self.assertNotIn("dq min", self.call(f"-config=bwd-scaling -columns=none {small}").stdout)
        forward, backward = table_of(self.call(f"-columns=DQ,gbps, {small}").stdout)
        self.assertEqual((forward["dq finite"], backward["dq finite"]), ("-", "yes"))
        self.assertEqual(list(forward)[3:5], ["TFLOP/s", "GB/s"])
        (unchecked,) = table_of(self.call(f"bwd -columns=dq -v=0 {small}").stdout)
        self.assertEqual(unchecked["dq finite"], "-")
        self.assertRegex(self.call("-columns=wall,dx", 255).stderr, "-columns=.*'dx'.*use .*dq")

    def test_decode_and_fp8_run_on_the_host_too_once_they_are_small(self) -> None:
        small = f"-b=1 -h=2 -h_k=1 -s=2 -s_k=40 {QUICK} -backend=cpu"
        self.assertRegex(self.call(f"-config=decode {small}").stdout, r"(?s) GB/s .*\n\d+ pass\n$")
        self.assertRegex(self.call(f"-config=fp8 {small}").stdout, r"\n\d+ pass\n$")

    def test_list_shows_the_suites_and_the_models(self) -> None:
        listing = self.call("list -backend=cpu").stdout
        for name in ("smoke", "board", "hard", "bwd-scaling", "short-causal", *Models.published):
            self.assertRegex(listing, rf"(?m)^{name},? ")


class Models(CommandLine):
    # Query heads, KV heads, the widths of Q and of V over all query heads, and the windows.
    published: dict[str, tuple[int, int, int, int, list[int | None]]] = {
        "llama3-8b": (32, 8, 4096, 4096, [None]),
        "llama3-70b": (64, 8, 8192, 8192, [None]),
        "mistral-7b": (32, 8, 4096, 4096, [4096]),
        "qwen2.5-7b": (28, 4, 3584, 3584, [None]),
        "qwen3-8b": (32, 8, 4096, 4096, [None]),
        "gemma3-4b": (8, 4, 8 * 256, 8 * 256, [1024, None]),
        "gemma3-12b": (16, 8, 16 * 256, 16 * 256, [1024, None]),
        "gemma3-27b": (32, 16, 32 * 128, 32 * 128, [1024, None]),
        "gpt-oss-120b": (64, 8, 64 * 64, 64 * 64, [128, None]),
        "llama4-scout": (40, 8, 5120, 5120, [None, None]),
        "gemma2-2b": (8, 4, 8 * 256, 8 * 256, [4096, None]),
        "gemma2-9b": (16, 8, 16 * 256, 16 * 256, [4096, None]),
        "gemma2-27b": (32, 16, 32 * 128, 32 * 128, [4096, None]),
        "deepseek-v3": (128, 128, 128 * (128 + 64), 128 * 128, [None]),
        "deepseek-v3-decode": (128, 1, 128 * (512 + 64), 128 * 512, [None]),
        "deepseek-v3.2": (128, 1, 128 * (512 + 64), 128 * 512, [None]),
        "deepseek-v4-flash": (64, 1, 64 * 512, 64 * 512, [128, None]),
        "kimi-k2": (64, 64, 64 * (128 + 64), 64 * 128, [None]),
        "kimi-k2-decode": (64, 1, 64 * (512 + 64), 64 * 512, [None]),
        "glm-5": (64, 1, 64 * (512 + 64), 64 * 512, [None]),
        "bert-base": (12, 12, 768, 768, [None]),
        "vit-base": (12, 12, 768, 768, [None]),
        "flux.1-dev": (24, 24, 3072, 3072, [None]),
        "wan2.1-14b": (40, 40, 5120, 5120, [None]),
    }
    encoders = {"bert-base", "vit-base", "flux.1-dev", "wan2.1-14b"}
    scales = {
        "gemma2-27b": 144**-0.5,
        "gemma3-27b": (5376 / 32) ** -0.5,
        "glm-5": (192 + 64) ** -0.5,
        **dict.fromkeys(("kimi-k2", "kimi-k2-decode"), (0.1 * math.log(32) + 1) ** 2 / 192**0.5),
        **dict.fromkeys(
            ("deepseek-v3", "deepseek-v3-decode", "deepseek-v3.2"),
            (0.1 * math.log(40) + 1) ** 2 / 192**0.5,
        ),
    }

    def problems(self, flags: str) -> list[Any]:
        results = self.document(f"fwd -b=1 -s=3 {QUICK} {flags}")["results"]
        self.assertEqual({result["status"] for result in results}, {"pass"})
        return [result["problem"] for result in results]

    def test_each_has_its_published_figures(self) -> None:
        for name, (h, h_k, q_width, v_width, windows) in self.published.items():
            unlimited = "0" if name in self.encoders else "2"
            for p, window in zip(self.problems(f"-model={name}"), windows, strict=True):
                self.assertEqual(
                    (p["h"], p["h_k"], h * p["d"], h * p["d_v"], p["mask"]),
                    (h, h_k, q_width, v_width, f"b:{window - 1},0" if window else unlimited),
                )
                self.assertAlmostEqual(p["scale"], self.scales.get(name, p["d"] ** -0.5), places=6)
                self.assertEqual(p["logits_soft_cap"], 50 if "gemma2" in name else 0)

    def test_each_kind_of_layer_has_its_own_heads_mask_and_sinks(self) -> None:
        (self.scratch / "my.json").write_text('[{"chunk": 5, "sink_grad": 1}]')
        problems = self.problems("-config=my.json -model=llama4,gpt-oss,MiMo,ModernBERT")
        self.assertEqual(
            [(p["h_k"], p["d"], p["mask"], p["chunk"], p["init_sink"]) for p in problems],
            [
                (8, 128, "2", 8192, False),
                (8, 128, "2", 0, False),
                (8, 64, "b:127,0", 0, True),
                (8, 64, "2", 0, True),
                (8, 192, "b:128,0", 0, True),
                (4, 192, "2", 0, False),
                (12, 64, "b:64,64", 0, False),
                (12, 64, "0", 0, False),
            ],
        )

    def test_latent_models_hold_v_in_k_and_gemma4_has_global_heads_of_512(self) -> None:
        (self.scratch / "my.json").write_text('[{"v_in_k": 1, "topk": 5}]')
        names = "Kimi-K2-decode,DeepSeek-V3.2,DeepSeek-V4,GLM-5,gemma4"
        problems = self.problems(f"-config=my.json -model={names}")
        self.assertEqual(
            [(p["h_k"], p["d_v"], p["v_in_k"], p["topk"], p["init_sink"]) for p in problems],
            [
                (1, 512, True, 0, False),
                (1, 512, True, 2048, False),
                (1, 512, True, 0, True),
                (1, 512, True, 512 + 128, True),
                (1, 512, True, 2048, False),
                (16, 256, False, 0, False),
                (4, 512, False, 0, False),
            ],
        )

    def test_a_list_sweeps_and_names_are_taken_as_publishers_write_them(self) -> None:
        problems = self.problems("-model=Llama-3-70B,BERT,qwen2.5_7b,bert-base,")
        self.assertEqual([p["h"] for p in problems], [64, 12, 28])
        self.assertIn("\n40 cases", self.call("fwd -model=all -dry-run").stdout)

    def test_a_model_lies_just_under_the_flags_beside_it(self) -> None:
        for flags in ("-h=16 -model=llama3-8b", "-model=llama3-8b -h=16"):
            self.assertEqual([(p["h"], p["h_k"]) for p in self.problems(flags)], [(16, 8)])
        suite = {
            "flags": {"h": 4, "d": 32, "d_v": 16},
            "cases": [{}, {"model": "bert", "mask": 1}, {"model": ["gemma2"], "mask": 0}],
        }
        (self.scratch / "my.json").write_text(json.dumps(suite))
        for flags, expected in {
            "": [(4, 16, "0"), (12, 64, "1"), (16, 256, "0")],
            "-model=llama3-8b": [(32, 128, "2")],
        }.items():
            problems = self.problems(f"-config=my.json {flags}")
            self.assertEqual([(p["h"], p["d_v"], p["mask"]) for p in problems], expected)

    def test_a_case_is_the_same_as_with_its_flags_written_out(self) -> None:
        named, written = (
            self.document(f"fwd -b=1 -s=3 {QUICK} {flags}")["results"][0]
            for flags in ("-model=llama3-8b", "-h=32 -h_k=8 -mask=2")
        )
        self.assertEqual((named["id"], named["command"]), (written["id"], written["command"]))
        table = self.call(f"fwd -b=1 -s=3 {QUICK} -backend=cpu -model=bert").stdout
        self.assertIn("-model=bert-base stands for -h=12 -d=64 -mask=0\n", table)

    def test_bad_names_are_refused_with_the_known_ones(self) -> None:
        for names in ("gpt2", "bert,gpt2", "bert,,gemma2", ","):
            self.assertRegex(self.call(f"-model={names}", 255).stderr, "-model=.*use llama3-8b, ")
        self.assertIn("-model does not apply to fuzz", self.call("fuzz -model=bert", 255).stderr)


if __name__ == "__main__":
    unittest.main()
