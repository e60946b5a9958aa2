"""The report command, CSV and Google Benchmark's JSON. Usage: formats_test.py EXECUTABLE"""

import csv
import io
import json
import os
import resource
import signal
import subprocess
from typing import Any

from samples import EXECUTABLE, HOSTILE, TINY, Case, hostile, main, race, result


class Command(Case):
    def test_the_ending_of_the_output_chooses_the_format(self) -> None:
        self.save("a.json", race())
        for name, start in (("r.html", "<!DOCTYPE"), ("r.CSV", "id,"), ("r.md", "### ")):
            self.assertEqual(self.call("report", "a.json", "-o", name).stdout, "")
            self.assertTrue(self.read(name).startswith(start), name)
        self.call("report", "a.json", "-o", "r.md", "-format=csv")
        self.assertEqual(self.read("r.md"), self.read("r.CSV"))
        self.assertIn("report.html", self.call("report", "a.json").stderr)
        self.assertEqual(self.read("report.html"), self.call("report", "a.json", "-o=-").stdout)

    def test_bad_usage_names_the_cause_and_changes_no_file(self) -> None:
        self.save("a.json", race())
        self.save("b.json", race(), name="another GPU")
        (self.directory / "cut.json").write_text(self.read("a.json")[:900])
        (self.directory / "old.html").write_text("old")
        (self.directory / "link.html").symlink_to("a.json")
        before = {name: self.read(name) for name in os.listdir(self.directory)}
        for words, cause in (
            ([], "needs a file"),
            (["a.json", "absent.json", "-o=old.html"], "absent.json"),
            (["a.json", "cut.json", "-format=csv"], "cut.json"),
            (["a.json", "-format=ck"], "-format=ck"),
            (["a.json", "-o=new.json"], "-format=gbench"),
            (["a.json", "-o=./a.json", "-format=gbench"], "overwrite the input a.json"),
            (["a.json", "-o=link.html"], "overwrite the input a.json"),
            (["-format=csv", "-o", "a.json", "b.json"], "overwrite a result file"),
            (["a.json", "-o=absent/r.html"], "absent/r.html cannot be written"),
            (["a.json", "-o=."], "cannot be written"),
            (["a.json", "b.json", "-format=gbench"], "another GPU"),
        ):
            done = self.call("report", *words, status=255)
            self.assertIn(cause, done.stderr)
            self.assertEqual(done.stdout, "")
        self.assertEqual({name: self.read(name) for name in os.listdir(self.directory)}, before)

    def test_a_write_that_fails_midway_keeps_the_old_page(self) -> None:
        def limit_files() -> None:
            signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
            resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))

        command = [EXECUTABLE, "report", self.save("a.json", race()), "-o=r.html"]
        (self.directory / "r.html").write_text("old")
        done = subprocess.run(
            command, cwd=self.directory, preexec_fn=limit_files, capture_output=True, check=False
        )
        self.assertEqual(done.returncode, 255)
        self.assertEqual(self.read("r.html"), "old")
        self.assertEqual(sorted(os.listdir(self.directory)), ["a.json", "r.html"])

    def test_a_full_standard_output_is_an_error(self) -> None:
        for words in (["report", self.save("a.json", race())], ["fwd", *TINY, "-s=8"]):
            with open("/dev/full", "wb") as full:
                command = [EXECUTABLE, *words, "-format=csv"]
                done = subprocess.run(
                    command, cwd=self.directory, stdout=full, stderr=subprocess.PIPE, check=False
                )
            self.assertEqual(done.returncode, 255)
            self.assertIn(b"standard output", done.stderr)

    def test_a_live_run_prints_what_its_file_gives(self) -> None:
        sweep = [*TINY, "-s=0,9,20:3", "-d=16,584", "-mask=0,t:4,1", "-jsonfile=run.json"]
        for name, trace in (("csv", "run.json"), ("md", "- File: `run.json`\n"), ("gbench", "")):
            live = self.call(*sweep, f"-format={name}").stdout
            saved = self.call("report", "run.json", f"-format={name}").stdout
            self.assertIn("s=20:3", live)
            self.assertEqual(live, saved.replace(trace, ""))

    def test_a_live_failure_is_in_the_document_and_the_status(self) -> None:
        done = self.call("fwd", *TINY, "-s=9", "-rtol=0", "-atol=0", "-format=csv", status=254)
        self.assertEqual(
            [row["status"] for row in csv.DictReader(io.StringIO(done.stdout))], ["fail"]
        )
        self.assertIn("rerun:", done.stderr)


class Csv(Case):
    def rows(self, *files: str) -> list[dict[str, str]]:
        text = self.call("report", *files, "-format=csv").stdout
        titles, *rows = csv.reader(io.StringIO(text), strict=True)
        self.assertEqual(len(set(titles)), len(titles))
        return [dict(zip(titles, row, strict=True)) for row in rows]

    def test_has_a_row_for_each_result_of_each_file(self) -> None:
        rows = self.rows(self.save("a.json", race()), self.save("b.json", race()[:1]))
        self.assertEqual([row["file"] for row in rows], ["a.json"] * 9 + ["b.json"])
        want = {"id": "fwd/b=1/h=1/s=128/d=16", "backend": "ours", "s": "128", "prec": "fp16"}
        want |= {"median_ms": "4", "tflops": "0.25", "gbps": "2.5", "max_z": "2.5", "samples": "3"}
        self.assertEqual({key: rows[3][key] for key in want}, want)
        self.assertEqual([rows[8][key] for key in ("median_ms", "tflops", "max_z")], [""] * 3)

    def test_a_failure_has_no_ratio_and_is_no_peer_wherever_it_lies(self) -> None:
        by_backend = sorted(race(), key=lambda one: str(one["backend"]))
        rows = self.rows(self.save("a.json", by_backend))
        ratios = {(row["s"], row["backend"]): float(row["ratio"]) for row in rows if row["ratio"]}
        want = {("64", "ours"): 2, ("64", "peer"): 0.5, ("64", "other"): 0.25}
        self.assertEqual(ratios, want | {("128", "ours"): 0.125, ("128", "other"): 8})

    def test_a_tensor_of_nans_has_an_infinite_error(self) -> None:
        one = result("ours", 1, "fail")
        nans = {"finite": False, "max_z": None, "max_abs": None}
        one["validation"]["lse"] = one["validation"]["o"] | nans
        self.assertEqual(self.rows(self.save("a.json", [one]))[0]["max_z"], "inf")

    def test_text_stays_text_and_numbers_stay_numbers(self) -> None:
        formulas = {"=1+1", " +SUM(1,2)", "-2+3", "@name"}
        want = ["'" + text if text in formulas else text for text in HOSTILE]
        rows = self.rows(self.save("=a.json", hostile()))
        for key in ("kernel", "message", "command"):
            self.assertEqual([row[key] for row in rows], want)
        self.assertEqual(rows[0]["file"], "'=a.json")
        tabbed = result("ours", 1, scale=-0.5) | {"kernel": "\t\r=1"}
        row = self.rows(self.save("b.json", [tabbed]))[0]
        self.assertEqual((row["kernel"], row["scale"]), ("'  =1", "-0.5"))


class Gbench(Case):
    def document(self, *files: str) -> Any:
        return json.loads(self.call("report", *files, "-format=gbench").stdout)

    def test_only_sound_results_are_benchmarks(self) -> None:
        document = self.document(self.save("a.json", race()))
        times = [one["real_time"] for one in document["benchmarks"]]
        self.assertEqual(times, [1e6, 2e6, 4e6, 4e6, 5e5, 8e6])
        want = {"name": "ours/fwd/b=1/h=1/s=64/d=16", "time_unit": "ns", "cpu_time": 4000}
        want |= {"tflops": 1, "bytes_per_second": 1e10, "iterations": 3, "label": "ours_kernel"}
        self.assertEqual({key: document["benchmarks"][0][key] for key in want}, want)
        statuses = [one["status"] for one in document["left_out"]]
        self.assertEqual(statuses, ["fail", "fail", "unsupported"])

    def test_files_are_repetitions(self) -> None:
        files = [self.save(f"{ms}.json", [result("ours", ms)]) for ms in (9, 1, 2)]
        entries = self.document(*files)["benchmarks"]
        self.assertEqual(
            [(one.get("repetition_index"), one["run_type"], one["real_time"]) for one in entries],
            [(0, "iteration", 9e6), (1, "iteration", 1e6), (2, "iteration", 2e6)]
            + [(None, "aggregate", 2e6)],
        )

    def test_kernels_of_a_filter_have_names_of_their_own(self) -> None:
        done = self.call("fwd", *TINY, "-s=8", "-kernel-filter=.", "-format=gbench")
        entry = json.loads(done.stdout)["benchmarks"][0]
        self.assertEqual(entry["name"], f"cpu/fwd/b=1/h=1/s=8/d=16/{entry['label']}")

    def test_any_text_survives(self) -> None:
        document = self.document(self.save("a.json", hostile()))
        self.assertEqual([one["message"] for one in document["left_out"]], HOSTILE)


main()
