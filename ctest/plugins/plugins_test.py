"""C plugins, through the executable."""

import json
import os
import shutil
import subprocess
import unittest

from own_kernels import SMALL, WithPlugins

MINE = "-backend=./libmine_host.so"
ODD = "-backend=./libodd.so"


class Working(WithPlugins):
    def test_it_is_raced_under_its_own_name_and_rerun_by_its_path(self) -> None:
        mine, cpu = self.results(f"fwd {MINE},cpu {SMALL} -s=50 -h_k=1 -mask=b:9,2")
        self.assertEqual((mine["backend"], mine["status"]), ("mine_host", "pass"))
        self.assertEqual(mine["kernel"], "one_query_at_a_time")
        self.assertEqual(set(mine["validation"]), {"o", "lse"})
        self.assertEqual(cpu["backend"], "cpu")
        (again,) = self.results(mine["command"].split(maxsplit=1)[1])
        self.assertEqual((again["id"], again["backend"]), (mine["id"], "mine_host"))

    def test_it_is_offered_nothing_past_its_problem_size(self) -> None:
        results = self.results(f"fwd {MINE} {SMALL} -s=20 -bias=n,e,a -logits_soft_cap=0,5")
        self.assertEqual([r["status"] for r in results].count("pass"), 1)
        self.assertEqual([r["status"] for r in results].count("unsupported"), 5)

    def test_ways_to_name_it(self) -> None:
        self.set_variable("FMHA_PLUGIN_PATH", f"/nowhere::{self.scratch}")
        entries = "libmine_host.so,old=./libmine_host.so,odd,twin=cpu,libmine_host.so"
        results = self.results(f"fwd -backend={entries} {SMALL} -s=20")
        self.assertEqual([r["backend"] for r in results], ["mine_host", "old", "odd", "twin"])

    def test_an_older_smaller_struct_keeps_working(self) -> None:
        self.set_variable("ODD", "older")
        self.assertEqual(self.results(f"fwd {ODD} {SMALL} -s=20 -verbose")[0]["status"], "pass")

    def test_what_it_prints_stays_out_of_the_results(self) -> None:
        self.set_variable("ODD", "prints")
        done = self.call(f"fwd {ODD} {SMALL} -s=20 -jsonfile=-")
        self.assertEqual(json.loads(done.stdout)["results"][0]["status"], "pass")
        self.assertIn("chatter", done.stderr)

    def test_outputs_of_its_own_are_collected_and_spoilt_before_the_judged_launch(self) -> None:
        self.set_variable("ODD", "keeps")
        self.assertEqual(self.results(f"fwd {ODD} {SMALL} -s=20")[0]["status"], "pass")
        self.set_variable("ODD", "keeps and tires")
        self.assertEqual(self.results(f"fwd {ODD} {SMALL} -s=20 -lse=0", 254)[0]["status"], "fail")


class Subcommands(WithPlugins):
    def test_info_and_list(self) -> None:
        self.assertRegex(self.call(f"info {MINE}").stdout, "mine_host +ready")
        self.set_variable("ODD", "kernels")
        self.assertRegex(self.call(f"list {ODD}").stdout, r"odd: 4 kernels[^$]*\nquick +fwd +fp16")

    def test_stress_takes_a_plugin_with_no_list_of_kernels(self) -> None:
        output = self.call(f"stress {MINE}").stdout
        self.assertRegex(output, r"mine_host +fwd fp16 d128 +7/7 .* PASS")
        self.assertIn("declined: only forward in fp16", output)
        self.assertIn("2 PASS, 0 FAIL, 6 SKIP", output)
        self.set_variable("ODD", "never causal")
        self.assertIn("0 PASS, 2 FAIL", self.call(f"stress {ODD}", 254).stdout)

    def test_resume_refuses_another_build_of_it(self) -> None:
        library = self.scratch / "copy.so"
        library.write_bytes((self.scratch / "libodd.so").read_bytes())
        line = f"fwd -backend=copy.so {SMALL} -s=20 -jsonfile=run.json -resume"
        self.call(line)
        self.call(line)
        library.write_bytes(library.read_bytes() + b"changed")
        self.refusal(line, "the version of odd")

    def test_a_library_that_it_links_is_part_of_its_build(self) -> None:
        def link(name: str, source: str, *more: str) -> None:
            words = [os.environ["CC"], "-shared", "-fPIC", "-o", name, "-xc", "-", "-xnone", *more]
            subprocess.run(words, input=source, text=True, cwd=self.scratch, check=True)

        line = f"fwd -backend=shim.so {SMALL} -s=20 -jsonfile=run.json -resume"
        for note in ("-Wl,--build-id", "-Wl,--build-id=none"):
            link("libinner.so", "int tile = 1;", note)
            link("shim.so", "", "-Wl,--no-as-needed", "./libinner.so", "./libodd.so")
            self.call(line)
            self.call(line)
            link("libinner.so", "int tile = 2;", note)
            self.refusal(line, "the version of odd")
            (self.scratch / "run.json").unlink()

    def test_one_that_runs_nothing_cannot_hide_behind_another(self) -> None:
        self.set_variable("ODD", "declines")
        for line in (
            f"fwd {ODD},cpu {SMALL} -s=20",
            f"fwd {ODD},cpu {SMALL} -s=20,30 -shard=1/2",
            f"fuzz {ODD},cpu -cases=2 -s=8 -s_k=8",
            f"stress {ODD},cpu -kernel-filter=fwd_fp16",
        ):
            self.assertIn("unsupported: odd ran no case", self.call(line, 254).stderr)

    def test_no_output_replaces_it(self) -> None:
        shutil.copy(self.scratch / "libodd.so", self.scratch / "copy.so")
        line = f"fwd -backend=copy.so {SMALL} -s=20 -jsonfile=./copy.so"
        self.refusal(line, "would overwrite the plugin copy.so")

    def test_fuzz_passes_a_right_one_and_shrinks_a_wrong_one(self) -> None:
        self.call(f"fuzz {MINE} -cases=20 -b=1 -h=2 -s=1,30,70 -s_k=1,40")
        self.set_variable("ODD", "unmasked")
        done = self.call(f"fuzz {ODD} -cases=2 -s=13 -s_k=30 -mask=1 -shrink=1", 254)
        self.assertIn(ODD, done.stdout)

    def test_selftest_plants_faults_around_it(self) -> None:
        report = json.loads(self.call(f"selftest {MINE} -prec=fp16 -d=32 -jsonfile=-").stdout)
        self.assertIn('"mine_host"', json.dumps(report))
        self.set_variable("ODD", "declines")
        self.assertIn("odd ran no case", self.call(f"selftest {ODD} -prec=fp16 -d=32", 254).stderr)

    def test_compare_reruns_it_only_if_the_command_line_loads_the_same_build(self) -> None:
        self.call(f"fwd {MINE} {SMALL} -s=20 -jsonfile=base.json")
        slower = json.loads((self.scratch / "base.json").read_text())
        times = slower["results"][0]["time_ms"]
        times.update({key: 1e4 for key in ("median", "mean", "min", "max")})
        times.update(ci95=[1e4, 1e4], samples=[1e4] * 3)
        (self.scratch / "new.json").write_text(json.dumps(slower))
        line = "compare base.json new.json -rerun -threshold=100000"
        self.assertIn("-backend", self.call(line, 254).stdout)
        self.call(f"{line} {MINE}")
        (self.scratch / "other.so").write_bytes(
            (self.scratch / "libmine_host.so").read_bytes() + b"changed"
        )
        self.assertIn("another build", self.call(f"{line} -backend=other.so", 254).stdout)


class Misbehaving(WithPlugins):
    def test_a_fault_is_its_case_s_error_and_the_sweep_goes_on(self) -> None:
        faults = {"crashes": "signal 11", "hangs": "-timeout=2", "errs": "thirteen is unlucky"}
        for oddity, message in faults.items():
            with self.subTest(oddity):
                self.set_variable("ODD", oddity)
                results = self.results(f"fwd {ODD},cpu {SMALL} -s=12,13,14 -timeout=2", 254)
                statuses = [r["status"] for r in results]
                self.assertEqual(statuses, ["pass", "pass", "error", "pass", "pass", "pass"])
                self.assertIn(message, results[2]["message"])

    def test_a_single_case_survives_a_crash_too(self) -> None:
        self.set_variable("ODD", "crashes")
        self.assertEqual(self.results(f"fwd {ODD} {SMALL} -s=13", 254)[0]["status"], "error")

    def test_it_cannot_end_the_run_with_success(self) -> None:
        self.set_variable("ODD", "exits")
        for isolate in (0, 1):
            done = self.call(f"fwd {ODD} {SMALL} -s=13 -isolate={isolate}", 254)
            self.assertIn("called exit()", done.stderr)

    def test_paths_stay_relative_to_where_the_run_began(self) -> None:
        self.set_variable("ODD", "wanders")
        self.call(f"fwd {ODD} {SMALL} -s=20 -jsonfile=here.json")
        self.assertTrue((self.scratch / "here.json").exists())

    def test_an_absent_device_is_a_skip(self) -> None:
        self.set_variable("ODD", "absent")
        self.assertIn("no such accelerator", self.call(f"fwd {ODD}", 77).stderr)

    def test_what_cannot_be_loaded_is_bad_usage(self) -> None:
        (self.scratch / "text.so").write_text("no library\n" * 20)
        self.refusal("-backend=./none.so", "-backend=./none.so", "No such file")
        self.refusal("-backend=text.so", "invalid ELF header")
        self.refusal(f"-backend={os.environ['FMHA_LIBRARY']}", "entry point fmha_plugin_backend")
        self.refusal("-backend=new=nothing", "names no backend")
        self.refusal("-backend==./libodd.so", "1 to 64 characters")
        reasons = {
            "newer": "wants version 2",
            "null": "gives no backend",
            "exits at once": "called exit()",
            "no run": "no valid run",
            "impostor": "-backend=mine=./libodd.so",
            "crashes at once": "crashed while it was loading",
        }
        for oddity, reason in reasons.items():
            self.set_variable("ODD", oddity)
            self.refusal(ODD, ODD, reason)

    def test_a_suite_loads_no_code(self) -> None:
        self.set_variable("ODD", "crashes at once")
        (self.scratch / "suite.json").write_text('{"flags": {"backend": "./libodd.so"}}')
        self.refusal("-config=suite.json", "give it on the command line")

    def test_a_python_that_does_not_run_is_named(self) -> None:
        self.set_variable("FMHA_PYTHON", "/no/python")
        self.refusal("-backend=mine.py", "/no/python did not run", "FMHA_PYTHON")


if __name__ == "__main__":
    unittest.main()
