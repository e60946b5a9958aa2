"""The flags of a server's step, from the command line to the dump and the result."""

import itertools
import json
import math
import unittest
from typing import Any

from command_line import CommandLine, Rows

H, H_K, D = 4, 2, 8
QUERIES, KEYS = (2, 1, 3), (140, 9, 30)
QUICK = "-backend=cpu -warmup=0 -repeat=1"
STEP = f"fwd -h={H} -h_k={H_K} -d={D} -s=2:1:3 -s_k=140:9:30"
PAGE = 4
PAGED = f"{STEP} -page_block_size={PAGE}"


class Step(CommandLine):
    def dump(self, line: str) -> dict[str, Rows]:
        self.call(f"{line} {QUICK} -dump=t.st")
        return self.read_dump("t.st")

    def result(self, line: str) -> Any:
        (result,) = self.document(f"{line} -warmup=0 -repeat=1")["results"]
        return result

    def rows(self, t: dict[str, Rows], name: str, n: int, head: int, block: int = 0) -> Rows:
        """The true values of a sequence's head. `block` rows share a scale, or with 0 all."""
        lengths = KEYS if name[0] in "kv" else QUERIES
        first = head * sum(lengths) + sum(lengths[:n])
        scales = t.get(f"{name[0]}_scale", [[1.0]])
        shape: list[int] = self.shapes.get(f"{name[0]}_scale", [1])

        def scale(row: int) -> float:
            if len(shape) == 3:
                return scales[n * shape[1] + head][row // block]
            group = H // H_K if name == "q" else 1
            return float(scales[n][head // group] if len(shape) == 2 else scales[0][0])

        return [[x * scale(i) for x in t[name][first + i]] for i in range(lengths[n])]

    def assert_attends(self, t: dict[str, Rows], delta: float, block: int = 0) -> None:
        for n, head in itertools.product(range(len(KEYS)), range(H)):
            keys, values = (self.rows(t, name, n, head * H_K // H, block) for name in "kv")
            for q, o in zip(*(self.rows(t, name, n, head, block) for name in "qo"), strict=True):
                weights = [math.exp(sum(a * b for a, b in zip(q, k)) / D**0.5) for k in keys]
                for c in range(D):
                    want = sum(w * v[c] for w, v in zip(weights, values)) / sum(weights)
                    self.assertAlmostEqual(o[c], want, delta=delta)


class Scales(Step):
    def test_o_follows_from_the_dumped_codes_and_scales(self) -> None:
        for flags, types, block, q_shape, k_shape in (
            ("-kv_prec=fp8", ("F16", "F16"), 0, None, [1]),
            ("-kv_prec=fp8 -prec=bf16 -qscale=bs", ("BF16", "BF16"), 128, None, [3, H_K, 2]),
            ("-prec=fp8fp32", ("F8_E4M3", "F32"), 0, [1], [1]),
            ("-prec=fp8bf16 -qscale=ph", ("F8_E4M3", "BF16"), 0, [3, H_K], [3, H_K]),
            ("-prec=fp8fp32 -qscale=bs", ("F8_E4M3", "F32"), 128, [3, H, 1], [3, H_K, 2]),
            ("-prec=fp8fp32 -qscale=kvbs", ("F8_E4M3", "F32"), PAGE, [1], [3, H_K, 35]),
        ):
            with self.subTest(flags):
                t = self.dump(f"{PAGED} -s_knew=2:0:7 -rotary_dim=4 {flags}")
                self.assertEqual([self.dtypes[x] for x in "qokv"], [*types, *["F8_E4M3"] * 2])
                shapes = [self.shapes.get(f"{name}_scale") for name in "qkv"]
                self.assertEqual(shapes, [q_shape, k_shape, k_shape])
                self.assert_attends(t, 0.02, block)

    def test_neighbouring_scales_differ_by_half_at_least(self) -> None:
        t = self.dump(f"{STEP} -prec=fp8 -qscale=ph")
        for name in "qkv":
            for pair in itertools.pairwise(itertools.chain(*t[f"{name}_scale"])):
                self.assertGreater(max(pair) / min(pair), 1.5)

    def test_a_dump_loads_as_the_same_problem_and_gives_the_same_dump(self) -> None:
        for flags in (
            "-kv_prec=fp8 -prec=bf16 -s_knew=2:0:7 -rotary_dim=8",
            "-kv_prec=fp8 -qscale=kvbs -shared_prefix=22 -s_knew=1",
            "-prec=fp8 -qscale=ph -batch_invariant",
            "-prec=fp8fp32 -qscale=bs -s_knew=2:0:7 -lengths=device",
        ):
            with self.subTest(flags):
                self.call(f"{PAGED} {flags} {QUICK} -dump=first")
                self.assertEqual(self.dump("-load=first"), self.read_dump("first"))

    def test_a_bound_on_the_keys_may_lie_past_the_tables_of_rope(self) -> None:
        flags = "-s_knew=1 -rotary_dim=8 -lengths=device -max_s_k=4k -backend=cpu"
        self.assertEqual(self.result(f"{PAGED} {flags}")["status"], "pass")

    def test_loaded_scales_keep_their_values_under_other_flags(self) -> None:
        self.call(f"{STEP} -prec=fp8 -qscale=bs {QUICK} -dump=first")
        want = self.rows(self.read_dump("first"), "k", 0, 1, 128)
        for flags, share in (("-prec=bf16 -qscale=pt", 2**-8), ("-qscale=ph", 2**-4)):
            got = self.rows(self.dump(f"-load=first {flags}"), "k", 0, 1)
            for x, y in zip(itertools.chain(*got), itertools.chain(*want), strict=True):
                self.assertAlmostEqual(x, y, delta=share * abs(y) + 1e-4)

    def test_types_and_shapes_alone_choose_the_flags(self) -> None:
        for flags, chosen in (
            ("-kv_prec=fp8 -prec=bf16", ("bf16", "fp8", 1)),
            ("-prec=fp8 -qscale=ph", ("fp8", "auto", "ph")),
            ("-prec=fp8 -qscale=bs", ("fp8", "auto", "bs")),
        ):
            self.dump(f"{STEP} {flags}")
            path = self.scratch / "t.st"
            path.write_bytes(path.read_bytes().replace(b'"problem"', b'"unknown"', 1))
            problem = self.result("fwd -load=t.st -load_axes=bhsd")["problem"]
            self.assertEqual((problem["prec"], problem["kv_prec"], problem["squant"]), chosen)


class Cache(Step):
    def test_each_sequence_turns_as_many_new_keys_as_it_has(self) -> None:
        for lengths in ("host", "auto", "device"):
            t = self.dump(f"{PAGED} -s_knew=5:0:1 -rotary_dim=8 -lengths={lengths}")
            for n, count in enumerate((5, 0, 1)):
                pairs = zip(self.rows(t, "k", n, 1), self.rows(t, "k_unrotated", n, 1))
                turned = [j for j, (a, b) in enumerate(pairs) if a != b]
                self.assertEqual(turned, list(range(KEYS[n] - count, KEYS[n])))
            self.assert_attends(t, 5e-3)

    def test_sequences_have_as_much_of_the_prefix_as_they_have_old_keys(self) -> None:
        t = self.dump(f"{PAGED} -shared_prefix=22 -s_knew=2")
        for name, (n, count) in itertools.product("kv", ((1, 7), (2, 22))):
            pairs = zip(self.rows(t, name, 0, 1), self.rows(t, name, n, 1))
            self.assertEqual([j for j, (a, b) in enumerate(pairs) if a == b], list(range(count)))
        self.assert_attends(t, 5e-3)

    def test_a_chunk_or_a_pattern_may_hide_the_prefix(self) -> None:
        for flags in ("-chunk=8", "-mask=answers:6:2", "-mask=blocks:4:0.5"):
            result = self.result(f"{PAGED} -shared_prefix=22 -backend=cpu {flags}")
            self.assertEqual(result["status"], "pass", flags)

    def test_a_file_whose_sequences_differ_has_no_shared_prefix(self) -> None:
        self.dump(f"{PAGED} -shared_prefix=8")
        refusal = self.call(f"-load=t.st -shared_prefix=12 {QUICK}", 255).stderr
        self.assertIn("sequences 0 and 2 differ in row 8", refusal)

    def test_bytes_count_a_shared_page_once_and_a_code_as_one(self) -> None:
        def saved(flags: str, base: str = "") -> int:
            plain, other = (self.result(f"{PAGED} {base} {more}") for more in ("", flags))
            return int(plain["bytes"] - other["bytes"])

        key = 2 * H_K * D
        self.assertEqual(saved("-shared_prefix=22"), (8 + 20) * key * 2)
        self.assertEqual(saved("-kv_prec=fp8"), sum(KEYS) * key)
        self.assertEqual(saved("-kv_prec=fp8", "-s_knew=2"), sum(KEYS) * key)
        self.assertEqual(saved("-s_knew=5:0:1"), -6 * key * 2)
        self.assertEqual(saved("-prec=fp8fp32", "-prec=fp8bf16"), -sum(QUERIES) * H * D * 2)


class Flags(Step):
    def test_ids_commands_and_saved_results_keep_every_flag(self) -> None:
        flags = "-kv_prec=fp8 -qscale=kvbs -s_knew=3x2:1 -shared_prefix=4 -batch_invariant"
        result = self.result(f"fwd -h=1 -s=2 -s_k=9 -d=8 -page_block_size=4 {flags}")
        self.assertEqual(
            result["id"],
            "fwd/b=4/h=1/s=2/s_k=9/d=8/kv_prec=fp8/batch_invariant=1/page_block_size=4/"
            "shared_prefix=4/s_knew=3x2:1/squant=kvbs",
        )
        self.assertEqual(result["problem"]["seqlens_knew"], [2, 2, 2, 1])
        self.call(f"{result['command'].split(' ', 1)[1]} -warmup=0 -repeat=1 -jsonfile=a.json")
        self.call("merge a.json -jsonfile=b.json")
        (merged,) = json.loads((self.scratch / "b.json").read_text())["results"]
        self.assertEqual((merged["id"], merged["problem"]), (result["id"], result["problem"]))

    def test_a_comma_sweeps_and_the_type_of_q_is_no_other_case(self) -> None:
        line = f"{STEP} -mode=1 -prec=bf16 -kv_prec=auto,bf16,fp8 -s_knew=0,1,2:0:1 -repeat=1"
        self.assertEqual(len(self.document(line)["results"]), 2 * 3)

    def test_what_makes_no_sense_is_invalid_with_its_reason(self) -> None:
        for flags, reason in (
            ("-shared_prefix=8", "add -page_block_size"),
            ("-prec=fp8 -qscale=kvbs", "add -page_block_size"),
            ("-qscale=ph", "-prec=fp16 has none"),
            ("-prec=bf8 -kv_prec=fp8", "-kv_prec=fp8 does not go with -prec=bf8"),
            ("-prec=fp8 -qscale=ph -page_block_size=4 -shared_prefix=4", "use -qscale=pt or kvbs"),
            ("-batch_invariant -p_drop=0.1", "clashes with -p_drop=0.1"),
            ("-s_knew=1:10:1", "sequence 1 10 new keys, and -s_k only 9"),
            ("-s_knew=1:1", "-s lists 3 and -s_knew lists 2"),
            ("-kv_prec=fp8 -init=edges", "finer steps than -kv_prec=fp8"),
            ("-kv_prec=fp8 -qkv_packed=qkv", "use -qkv_packed=kv"),
            *(
                (f"-direction=bwd {flag}", f"bwd clashes with {flag.split()[0]}")
                for flag in ("-kv_prec=fp8", "-prec=fp8fp32", "-qscale=ph -prec=fp8")
            ),
            ("-direction=bwd -batch_invariant", "bwd clashes with -batch_invariant=1"),
        ):
            done = self.call(f"{STEP.removeprefix('fwd')} {flags} {QUICK}", 255)
            self.assertIn(reason, " ".join((done.stdout + done.stderr).split()))


if __name__ == "__main__":
    unittest.main()
