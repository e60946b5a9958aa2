"""Kills and full disks lose nothing, and -resume finishes the run."""

import json
import os
import resource
import shutil
import signal
import subprocess
import unittest
from pathlib import Path
from typing import Any

from scratch import BENCH, SMALL, Done, Scratch, contents, lengths, read, write

RUN = ["-s=8,16,24,32", "-jsonfile=r.json"]
JOURNAL = Path("r.json.journal")


def journalled() -> list[Any]:
    return [json.loads(line) for line in JOURNAL.read_text().splitlines()[1:]]


class Resume(Scratch):
    def test_finishes_a_killed_run_from_its_journal(self) -> None:
        self.kill_at(24, *RUN)
        kept = journalled()
        self.assertEqual(len(kept), 2)
        self.assertIn("\n2 cases,", self.fake(*RUN, "-resume", "-dry-run").stdout)
        done = self.fake(*RUN, "-resume")
        self.assertEqual(read("r.json")["results"][:2], kept)
        self.assertEqual((lengths("r.json"), read("r.json")["complete"]), ([8, 16, 24, 32], True))
        self.assertEqual(done.stdout.splitlines()[-1], "4 pass")
        self.assertEqual(os.listdir(), ["r.json"])

    def test_survives_a_second_kill_and_a_torn_line(self) -> None:
        self.kill_at(24, *RUN)
        first = journalled()[0]
        JOURNAL.write_bytes(JOURNAL.read_bytes()[:-30])
        self.kill_at(32, *RUN, "-resume")
        self.assertEqual([result["problem"]["s"] for result in journalled()], [8, 16, 24])
        self.fake(*RUN, "-resume")
        self.assertEqual(
            (lengths("r.json"), read("r.json")["results"][0]), ([8, 16, 24, 32], first)
        )

    def test_a_torn_line_reruns_every_kernel_of_the_last_problem(self) -> None:
        self.kill_at(24, *RUN, "-kernel-filter=.")
        JOURNAL.write_bytes(JOURNAL.read_bytes() + b'{"id":"fwd/b')
        self.merge("r.json", "-o=out", status=254, says="r.json is of a run that has not finished")
        self.assertEqual(set(lengths("out")), {8})

    def test_a_journal_counts_only_beside_its_own_file(self) -> None:
        self.fake("-s=40", "-jsonfile=earlier")
        self.kill_at(24, *RUN)
        self.fake("-s=48", "-jsonfile=later")
        write("unfinished", read("later") | {"complete": False})
        for name in ("earlier", "later", "unfinished"):
            shutil.copy2(name, "r.json")
            done = subprocess.run([BENCH, "merge", "r.json", "-o=-"], capture_output=True)
            self.assertEqual(json.loads(done.stdout)["results"], read(name)["results"])
        self.fake("-s=48", "-jsonfile=r.json", "-resume")
        self.assertEqual(read("r.json")["results"], read("later")["results"])

    def test_a_killed_run_has_replaced_the_older_file(self) -> None:
        self.fake(*RUN)
        self.kill_at(24, *RUN, "-repeat=3")
        self.fake(*RUN, "-repeat=3", "-resume")
        self.assertEqual({len(r["time_ms"]["samples"]) for r in read("r.json")["results"]}, {3})

    def test_refuses_what_another_executable_of_the_same_commit_made(self) -> None:
        self.cpu("-s=8", "-jsonfile=r.json")
        self.fake(*RUN, "-backend=cpu", "-resume", status=255, says="the executable's build is")
        self.assertEqual(lengths("r.json"), [8])

    def test_runs_only_the_new_cases_and_backends_and_keeps_all_else(self) -> None:
        self.fake("-s=16,99", "-jsonfile=r.json", "-resume")
        old = read("r.json") | {"team": "ours"}
        write("r.json", old)
        self.fake("-s=8,16", "-backend=native,cpu", "-jsonfile=r.json", "-resume")
        new = read("r.json")
        self.assertEqual(lengths("r.json"), [8, 8, 16, 16, 99])
        self.assertEqual([new["results"][2], new["results"][4]], old["results"])
        self.assertEqual(new["team"], "ours")

    def test_a_kept_failure_still_fails_the_run(self) -> None:
        self.fake(*RUN, status=254, FAKE_CRASH="16")
        self.fake(*RUN, "-resume", status=254, says="was killed")

    def test_goes_on_with_the_seed_that_was_drawn(self) -> None:
        self.kill_at(24, *RUN, "-seed=0")
        seed = journalled()[0]["problem"]["seed"]
        self.fake(*RUN, "-seed=0", "-resume")
        self.assertEqual([r["problem"]["seed"] for r in read("r.json")["results"]], [seed] * 4)

    def test_finishes_a_merge_that_lacks_a_shard(self) -> None:
        self.fake(*RUN, "-shard=0/2")
        self.merge("r.json", "-o=r.json", status=254)
        self.fake(*RUN, "-resume")
        self.assertEqual(lengths("r.json"), [8, 16, 24, 32])
        self.merge("r.json", "-o=r.json")

    def test_refuses_another_method_device_or_shard_and_changes_nothing(self) -> None:
        self.kill_at(24, *RUN, "-backend=native,cpu")
        before = contents()
        resume = [*RUN, "-backend=native,cpu", "-resume"]
        for flag, reason in (
            ("-timer=cpu", "-timer=gpu in r.json and -timer=cpu in this run"),
            ("-warmup=1", "-warmup is 0 in r.json and 1 in this run"),
            ("-shard=0/2", "r.json is not shard 0/2 of this sweep"),
            ("-backend=native", "r.json has the backend cpu"),
            ("-format=ck", "cannot read the JSON of -format=ck back"),
            ("-jsonfile=-", "name a regular file"),
        ):
            self.fake(*resume, flag, status=255, says=reason)
        self.fake(*resume, status=255, says="4 SMs) in this run", FAKE_SMALL_GPU="0")
        self.assertEqual(contents(), before)

    def test_refuses_a_file_that_is_not_ours(self) -> None:
        write("r.json", {"name": "theirs"})
        self.fake(*RUN, "-resume", status=255, says="r.json is not a result file")
        self.assertEqual(read("r.json"), {"name": "theirs"})


class NothingIsLost(Scratch):
    def test_a_run_that_is_stopped_before_any_result_leaves_the_old_file_and_journal(self) -> None:
        self.kill_at(24, *RUN)
        before = contents()
        for number in (signal.SIGKILL, signal.SIGTERM):
            process = self.hang(8, *RUN)
            process.send_signal(number)
            self.assertEqual((process.wait(), contents()), (-number, before))

    def cramped(self, room: int, action: signal.Handlers, *words: str) -> Done:
        """No file may pass `room` bytes. The write that would fails, or with SIG_DFL kills."""

        def limit() -> None:
            signal.signal(signal.SIGXFSZ, action)
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))

        return subprocess.run([BENCH, *words], capture_output=True, text=True, preexec_fn=limit)

    def test_a_write_that_fails_or_kills_at_any_point_leaves_a_whole_file(self) -> None:
        self.cpu(*RUN, "-seed=7")
        old = Path("r.json").read_bytes()
        outcomes = set()
        for room in range(0, len(old) - 500, len(old) // 7):
            for action, status in ((signal.SIG_IGN, 255), (signal.SIG_DFL, -signal.SIGXFSZ)):
                Path("r.json").write_bytes(old)
                JOURNAL.unlink(missing_ok=True)
                done = self.cramped(room, action, *SMALL, "-backend=cpu", *RUN)
                self.assertEqual(done.returncode, status, done.stderr)
                untouched = Path("r.json").read_bytes() == old
                outcomes.add(untouched)
                self.assertTrue(untouched or len(lengths("r.json")) > 0)
                if action == signal.SIG_IGN:
                    self.assertLessEqual(set(os.listdir()), {"r.json", JOURNAL.name})
                    self.assertEqual(
                        JOURNAL.exists(), "-resume goes on" in " ".join(done.stderr.split())
                    )
                    self.assertTrue(untouched or len(journalled()) > 0)
                for draft in Path().glob("*.tmp"):  # on a file system that must name them
                    draft.unlink()
        self.assertEqual(outcomes, {True, False})
        self.cpu(*RUN, "-resume")
        self.assertEqual(lengths("r.json"), [8, 16, 24, 32])

    def test_a_merge_that_does_not_fit_leaves_the_old_output(self) -> None:
        self.cpu(*RUN)
        Path("out").write_text("old")
        before = contents()
        done = self.cramped(3000, signal.SIG_IGN, "merge", "r.json", "-o=out")
        self.assertEqual((done.returncode, contents()), (255, before))

    def test_a_private_file_stays_private(self) -> None:
        Path("r.json").touch(mode=0o600)
        self.cpu(*RUN)
        self.assertEqual(Path("r.json").stat().st_mode & 0o777, 0o600)


unittest.main()
