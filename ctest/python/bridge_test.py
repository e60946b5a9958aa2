"""The functions of functions.py through the executable."""

from functools import cache

from driver import HERE, ROOT, SMALL, Run, WithTorch, bench, environment, functions, main

ON_A_SMALL_PROBLEM = """
    plain everything forward_only wrong_scale wrong_dk wrong_lse remembers keeps_its_thread
    skips_a_row slips_once returns_its_input writes_its_input
    keeps_the_last_v clears_by_a_product clears_in_forward clears_o_by_a_product peeks_at_d_o
    declines declines_at_length raises raises_late exits returns_nothing returns_a_subclass
    wrong_shape wrong_dtype wrong_device
"""


@cache
def small_run(gpu: bool) -> Run:
    return bench(SMALL, functions(ON_A_SMALL_PROBLEM), environment(gpu))


class Bridge(WithTorch):
    def test_right_functions_pass_and_wrong_ones_fail(self) -> None:
        run = small_run(self.gpu)
        self.assertEqual(run.status, 254)
        self.expect(run, "plain", "pass", "^lse was not judged: .* returns o alone", of="fwd")
        self.expect(run, "plain", "pass", of="bwd")
        self.expect(run, "everything", "pass", "^$")
        self.assertIn("lse", run.results("everything", "fwd")[0]["validation"])
        self.expect(run, "keeps_its_thread", "pass")
        self.expect(run, "forward_only", "pass", of="fwd")
        self.expect(run, "forward_only", "unsupported", "^no backward", of="bwd")
        self.expect(run, "wrong_scale", "fail")
        self.expect(run, "wrong_dk", "pass", of="fwd")
        self.expect(run, "wrong_dk", "fail", r"^dk\[", of="bwd")
        self.expect(run, "wrong_lse", "fail", r"^lse\[", of="fwd")
        self.expect(run, "remembers", "fail", r"^o\[", of="fwd")
        self.expect(run, "skips_a_row", "fail", r"^o\[.* row=5 .* = -?nan", of="fwd")
        self.expect(run, "slips_once", "fail", "^1 of 3 timed launches .* in launch 1, o", of="fwd")
        self.expect(run, "returns_its_input", "fail", r"^o\[", of="fwd")
        self.expect(run, "writes_its_input", "fail", "changed its input k", of="fwd")
        # The document parsed, so stdout held nothing else.
        self.assertEqual(run.stderr.count("printed on import"), 1)
        self.assertIn("printed in a call", run.stderr)

    def test_what_one_call_leaves_for_another_shows(self) -> None:
        run = small_run(self.gpu)
        self.expect(run, "clears_in_forward", "fail", r"dq\[", of="bwd")
        self.expect(run, "peeks_at_d_o", "fail", r"dq\[", of="bwd")
        self.expect(run, "keeps_the_last_v", "fail", r"dq\[", of="bwd")
        self.expect(run, "clears_by_a_product", "fail", r"^dq\[.* = -?nan", of="bwd")
        self.expect(run, "clears_o_by_a_product", "fail", r"^o\[.* = -?nan", of="fwd")

    def test_refusals_and_exceptions_are_their_cases_own(self) -> None:
        run = small_run(self.gpu)
        self.expect(run, "declines", "unsupported", "^only d = 128$")
        self.expect(run, "declines_at_length", "unsupported", "^no: é{253}$")
        lines = (HERE / "functions.py").read_text().splitlines()
        line = 1 + ["the line that raises" in text for text in lines].index(True)
        self.expect(run, "raises", "error", f"^functions.py:{line}: RuntimeError: Padding length")
        self.expect(run, "raises_late", "error", "ValueError: after the trial$")
        self.expect(run, "exits", "error", r"^functions.py:\d+: SystemExit: 0$")
        self.expect(run, "returns_nothing", "error", "^returned a NoneType for o")
        self.expect(run, "returns_a_subclass", "error", "^returned a Lazy for o; return a plain")
        self.expect(run, "wrong_shape", "error", r"\(2, 70, 4, 32\); it must be \(2, 4, 70, 32\)")
        self.expect(run, "wrong_dtype", "error", "in torch.float32; it must be in torch.float16")
        self.expect(run, "wrong_device", "error", "on meta; it must be on (cpu|cuda:0)")
        self.expect(run, "plain", "pass")

    def test_a_sweep_goes_on_after_a_crash_and_a_hang(self) -> None:
        flags = "fwd -b=1 -h=1 -d=8 -s=2,3,4 -repeat=1 -timeout=" + ("10" if self.gpu else "2")
        run = self.bench(flags, functions("unruly"))
        self.assertEqual(run.status, 254)
        crashed, hung, sound = run.results("unruly")
        self.assertEqual([crashed["status"], hung["status"]], ["error", "error"])
        self.assertRegex(crashed["message"], "SIGSEGV|Segmentation")
        self.assertRegex(run.stderr, r'functions.py", line \d+ in unruly')
        self.assertRegex(hung["message"], "timeout|hung|hang")
        self.assertEqual(sound["status"], "pass")

    def test_set_up_and_backwards_forward_are_not_timed(self) -> None:
        flags = "-b=1 -h=1 -s=8 -d=8 -timer=cpu -warmup=0 -repeat=1 -lse=0 -v=0 -isolate=0"
        run = self.bench(flags, functions("sets_up_once slow_forward"))
        forward, backward = (result["time_ms"]["median"] for result in run.results("slow_forward"))
        self.assertGreaterEqual(forward, 250)
        self.assertLess(backward, 250)
        self.assertLess(run.results("sets_up_once", "fwd")[0]["time_ms"]["median"], 500)

    def test_lengths_in_tensors_reach_only_a_function_that_asks(self) -> None:
        flags = "-h=2 -s=9:30 -d=16 -lengths=auto,device -repeat=1 -warmup=0 -isolate=0"
        run = self.bench(flags, functions("everything keeps_lengths lists_sequences"))
        self.expect(run, "everything", "pass")
        self.expect(run, "keeps_lengths", "fail")
        self.assertEqual({one["lengths_used"] for one in run.results("everything")}, {"device"})
        auto, device = run.results("lists_sequences", "fwd")
        self.assertEqual((auto["status"], auto["lengths_used"]), ("pass", "host"))
        self.assertEqual(device["status"], "unsupported")

    def test_every_feature_reaches_a_function_that_asks_and_none_one_that_does_not(self) -> None:
        focus = "-focus=sequences,masks,sinks,bias,alibi,soft-cap,deterministic,pages,fp8,v-columns"
        run = self.bench(
            f"fuzz -cases=60 -d=16 -seed=1 -isolate=0 {focus}", functions("everything")
        )
        self.assertEqual(run.status, 0, run.stderr)
        had = run.document["fuzz"]["backends"]["functions.everything"]["features"]
        for feature in focus.removeprefix("-focus=").split(","):
            self.assertGreater(had[feature], 0, feature)

        suite = HERE / "features.json"
        run = self.bench(f"-config={suite} {SMALL}", functions("plain everything"))
        asked = "".join(result["message"] for result in run.results("plain"))
        reasons = r"^needs features=\[|^no Python backend takes|^-lengths=device needs"
        self.expect(run, "plain", "unsupported", reasons)
        for feature in (
            "window bottom_right bias dbias alibi soft_cap dropout deterministic sequences pages "
            "slots append uneven_append rope batch_invariant fp8 fp8_kv head_scales fine_scales "
            "fp32_output v_columns negative_scale empty masks sinks dsinks topk v_in_k"
        ).split():
            self.assertIn(repr(feature), asked)
        for refused, result in zip(run.results("plain"), run.results("everything"), strict=True):
            beyond = refused["message"].startswith("no Python")
            drops = result["problem"]["p_drop"] > 0
            want = "unsupported" if beyond else "unverified" if drops else "pass"
            self.assertEqual(result["status"], want, result["id"] + " " + result["message"])

    def test_the_latent_cache_arrives_as_its_bytes(self) -> None:
        flags = "fwd -b=2 -h=2 -h_k=1 -s=2 -s_k=40 -d=576 -d_v=512 -prec=bf16 -v_in_k -topk=9"
        run = self.bench(
            f"{flags} -kv_prec=fp8_ds_mla -page_block_size=16 -warmup=0 -repeat=2 -isolate=0",
            functions("plain everything"),
        )
        self.expect(run, "everything", "pass")
        self.expect(run, "plain", "unsupported", "'fp8_latent'")


class GpuBridge(Bridge):
    gpu = True

    def test_free_memory_holds_no_answer_and_other_streams_are_noticed(self) -> None:
        names = "leaves_right_answers_about writes_nothing strays"
        run = self.bench("fwd " + SMALL, functions(names))
        self.expect(run, "leaves_right_answers_about", "pass")
        self.expect(run, "writes_nothing", "fail", "= -?nan")
        self.expect(run, "strays", "error", "must join all its work")

    def test_memory_is_given_back_between_problems(self) -> None:
        run = self.bench(f"fwd {SMALL} -s=16,32 -lse=1", functions("hoards"))
        self.expect(run, "hoards", "pass")

    def test_a_graph_is_declined_and_the_stream_survives(self) -> None:
        example = str(ROOT / "examples/five_lines.py")
        run = self.bench(f"{SMALL} -timer=graph", [example, "native"])
        self.expect(run, "five_lines", "unsupported", "use -timer=gpu")
        self.expect(run, "native", "pass")


if __name__ == "__main__":
    main()
