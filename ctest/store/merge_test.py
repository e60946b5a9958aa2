"""-shard splits a sweep, and merge joins the parts."""

import os
import unittest
from pathlib import Path
from typing import Any

from scratch import BENCH, Scratch, lengths, read, write

SWEEP = "-s=8,64,16,24,40,32,48"


class Shards(Scratch):
    def listed(self, *flags: str) -> list[tuple[str, int]]:
        lines = self.call(BENCH, "-dry-run", *flags).stdout.splitlines()
        rows = [line.split() for line in lines if line.startswith(("fwd", "bwd"))]
        return [(row[0], int(row[1])) for row in rows]

    def test_each_case_is_in_one_shard_and_their_work_is_even(self) -> None:
        sizes = "-s=" + ",".join(str(1024 * n) for n in range(1, 25))
        shards = [self.listed(sizes, f"-shard={i}/5") for i in range(5)]
        self.assertCountEqual(sum(shards, []), self.listed(sizes))
        work = [sum(s * s * (2.5 if way == "bwd" else 1) for way, s in part) for part in shards]
        self.assertLess(max(work) / min(work), 1.05)

    def test_a_case_that_costs_more_than_the_rest_together_is_alone(self) -> None:
        flags = ["-direction=fwd", "-s=1k..16k"]
        self.assertEqual(self.listed(*flags, "-shard=0/2"), [("fwd", 16384)])
        self.assertEqual(
            [s for _, s in self.listed(*flags, "-shard=1/2")], [1024, 2048, 4096, 8192]
        )

    def test_shards_with_no_case_or_no_valid_one_pass_and_merge(self) -> None:
        for i in range(3):
            self.cpu("-h_k=1,3", "-s=8", f"-shard={i}/3", "-json")
        files = [f"fmha_fwd.{i}of3.json" for i in range(3)]
        statuses = [[result["status"] for result in read(file)["results"]] for file in files]
        self.assertEqual(statuses, [["pass"], ["invalid"], []])
        self.merge(*files, "-o", "all.json")
        self.assertTrue(read("all.json")["complete"])

    def test_the_shards_fail_if_and_only_if_the_sweep_does(self) -> None:
        race = ["-backend=cpu,emu32", "-kernel-filter=cpu|bf16", "-s=8"]
        for flags, status in (
            (["-s=8", "-d=8,584"], 0),
            (["-s=8,16", "-d=584"], 254),
            (["-s=8,1024k", "-b=64", "-h=64"], 0),  # too large for memory
            ([*race, "-prec=fp16,bf16"], 0),
            ([*race, "-s=8,16"], 254),
        ):
            self.cpu(*flags, status=status)
            for i in range(2):
                self.cpu(*flags, f"-shard={i}/2", status=status)

    def test_a_forgotten_output_name_costs_no_shard(self) -> None:
        files = [f"{i}.json" for i in range(3)]
        for i, file in enumerate(files):
            self.cpu(SWEEP, f"-shard={i}/3", f"-jsonfile={file}")
        before = read("0.json")
        self.merge("-o", *files, status=255, says="results that no input has")
        self.assertEqual(read("0.json"), before)

    def test_a_whole_sweep_of_shards_joins_other_runs(self) -> None:
        for i in range(2):
            self.cpu("-s=8,16", f"-shard={i}/2", f"-jsonfile={i}.json")
        self.merge("0.json", "1.json", "-o=whole.json")
        self.cpu("-s=24", "-jsonfile=other.json")
        self.merge("whole.json", "other.json", "-o=all.json")
        self.assertEqual(lengths("all.json"), [8, 16, 24])
        self.merge("0.json", "other.json", "-o=part.json", status=255, says="count of shards")

    def test_a_killed_runs_journal_is_read_and_never_replaced(self) -> None:
        self.kill_at(24, "-s=8,16,24", "-jsonfile=k.json")
        table = self.call(BENCH, "report", "k.json", "-format=csv").stdout
        self.assertEqual(len(table.splitlines()), 3)
        self.cpu("-s=32", "-jsonfile=a.json")
        self.merge("a.json", "-o=k.json", status=255, says="results that no input has")
        self.call(BENCH, "report", "a.json", "-o=k.json.journal", status=255, says="a result file")

    def test_a_shard_is_timed_as_the_whole_sweep_would_be(self) -> None:
        flags = ["-backend=cpu", "-b=1", "-h=1", "-s=8,64k", "-d=8", "-shard=1/2", "-jsonfile=r"]
        self.call(BENCH, "fwd", *flags)
        self.assertEqual((lengths("r"), read("r")["method"]["repeat"]), ([8], 2))

    def test_what_cannot_be_split_is_refused(self) -> None:
        self.cpu(SWEEP, "-shard=0/2", "-seed=0", status=255, says="such as -seed=")
        self.cpu("-s=8", "-shard=0/2", "-dump=t", status=255, says="leave out -shard")
        self.cpu("-s=8", "-shard=2/2", status=255, says="-shard=2/2 is out of range")
        self.cpu("-s=8", "-format=html", status=255, says="fmha_bench report run.json")
        self.assertEqual(os.listdir(), [])


class Merge(Scratch):
    def shards(self, count: int) -> list[str]:
        for i in range(count):
            self.cpu(SWEEP, f"-shard={i}/{count}", f"-jsonfile={i}.json")
        return [f"{i}.json" for i in range(count)]

    def test_gives_the_sweep_in_its_order_with_every_result_as_it_was(self) -> None:
        files = self.shards(3)
        self.merge(*reversed(files), "-o", "all.json")
        merged = read("all.json")
        self.assertEqual(lengths("all.json"), [8, 64, 16, 24, 40, 32, 48])
        self.assertCountEqual(merged["results"], sum((read(f)["results"] for f in files), []))
        self.assertEqual((merged["complete"], merged["shards"]["indices"]), (True, [0, 1, 2]))
        self.assertNotIn("-shard=", " ".join(merged["notes"]))

        again = self.merge("all.json", *files, "-o", "-")
        self.assertEqual(again.stdout, Path("all.json").read_text(encoding="utf-8"))

    def test_names_the_missing_shards_and_takes_them_later(self) -> None:
        files = self.shards(6)
        self.merge("1.json", "5.json", "-o=all", status=254, says="shards 0, 2..4 of 6 are missing")
        self.assertFalse(read("all")["complete"])
        self.merge("all", *files[2:5], "-o=all", status=254, says="shard 0 of 6 is missing")
        self.merge("all", "0.json", "-o=all")
        self.assertEqual((read("all")["complete"], len(lengths("all"))), (True, 7))
        self.assertNotIn("finished", read("all")["shards"])

    def test_keeps_keys_that_it_does_not_know(self) -> None:
        self.shards(2)
        part = read("1.json")
        part["team"] = {"build": [1, None, "é"]}
        part["device"]["serial"] = 2**64 - 1
        part["backends"][0]["path"] = "x"
        part["results"][0]["problem"]["later"] = 0.1
        write("1.json", part)
        self.merge("0.json", "1.json", "-o=all")
        merged = read("all")
        for key in ("team", "device", "backends"):
            self.assertEqual(merged[key], part[key])
        self.assertIn(part["results"][0], merged["results"])

    def test_joins_runs_of_other_cases_and_backends(self) -> None:
        self.cpu("-s=8", "-jsonfile=a")
        self.cpu("-s=8,16", "-backend=emu32", "-jsonfile=b")
        self.merge("a", "b", "-o=all")
        self.assertEqual([backend["name"] for backend in read("all")["backends"]], ["cpu", "emu32"])
        self.assertEqual(lengths("all"), [8, 8, 16])

    def test_refuses_conflicts_and_leaves_the_output_alone(self) -> None:
        self.shards(2)
        Path("all").write_text("old")
        for flag, reason in (
            ("-shard=0/2", "has one result in 0.json and another in x"),
            ("-shard=1/3", "the count of shards is 2 in 0.json and 3 in x"),
            ("-seed=5", "0.json and x are shards of different sweeps"),
            ("-repeat=3", "-repeat is 2 in 0.json and 3 in x"),
            ("-sm-count=1", "-sm-count=0 in 0.json and -sm-count=1 in x"),
            ("-v=0", "-v is auto in 0.json and 0 in x"),
            ("-atol=1", "-atol is not given in 0.json and 1 in x"),
            ("-kernel-filter=cpu", "-kernel-filter is not given in 0.json and 'cpu' in x"),
            ("-backend=emu32", "-backend is cpu in 0.json and emu32 in x"),
        ):
            self.cpu(SWEEP, "-shard=1/2", "-jsonfile=x", flag)
            self.merge("0.json", "x", "-o=all", status=255, says=reason)
        edits: list[tuple[Any, str, str]] = [
            (lambda part: part["device"], "name", "the device is"),
            (lambda part: part["tool"], "commit", "the build is"),
            (lambda part: part["backends"][0], "version", "the version of cpu is"),
        ]
        for place, key, reason in edits:
            part = read("1.json")
            place(part)[key] = "other"
            write("x", part)
            self.merge("0.json", "x", "-o=all", status=255, says=reason)
        self.assertEqual(Path("all").read_text(), "old")

    def test_joins_two_executables_only_of_a_commit_with_no_changes(self) -> None:
        files = self.shards(2)
        for commit, status in (("c0ffee-dirty", 255), ("unknown", 255), ("c0ffee", 0)):
            for file in files:
                part = read(file)
                part["tool"] |= {"commit": commit, "build": file}
                write(file, part)
            self.merge(*files, "-o=all", status=status, says="build is" if status else "")
        self.assertEqual(read("all")["tool"]["build"], "")

    def test_bad_usage_and_bad_files_exit_with_255(self) -> None:
        self.cpu("-s=8", "-jsonfile=a")
        self.cpu("-s=8,16", "-format=ck", "-jsonfile=ck")
        self.call(BENCH, "fuzz", "-backend=cpu", "-cases=1", "-s=8", "-jsonfile=fuzz")
        Path("cut").write_bytes(Path("a").read_bytes()[:-9])
        with open("huge", "wb") as file:
            file.truncate((2 << 30) + 1)
        for path, cause in (
            ("cut", "is truncated"),
            ("ck", "is in ck_tile's format"),
            ("fuzz", "has no times"),
            ("huge", "is larger than 2 GiB"),
            ("absent", "cannot be read: No such file"),
            (".", "cannot be read: Is a directory"),
        ):
            self.merge("a", path, "-o=all", status=255, says=f"{path} {cause}")
        self.merge("a", status=255, says="merge needs -o")
        self.merge("-o=all", status=255, says="merge needs result files")
        self.merge("a", "-o=none/all", status=255, says="-o=none/all cannot be written")
        self.merge("a", "-o=/dev/full", status=255, says="No space left")
        self.assertFalse(Path("all").exists())

    def test_reads_a_pipe(self) -> None:
        self.cpu("-s=8", "-jsonfile=a")
        self.call("sh", "-c", 'cat a | "$0" merge /dev/stdin -o b', BENCH)
        self.assertEqual(read("b"), read("a"))


unittest.main()
