"""No command loses a file, or its own output, unseen."""

import os
import shlex
import struct
import unittest
from pathlib import Path

from scratch import BENCH, SMALL, Done, Scratch, contents, lengths, read, write

RUN = [*SMALL, "-backend=cpu", "-s=8"]
NOTHING = "-d=584"  # wider than any kernel


class Shell(Scratch):
    def shell(self, words: list[str], redirection: str, status: int = 0, says: str = "") -> Done:
        line = f"{shlex.join([BENCH, *words])} {redirection}"
        return self.call("sh", "-c", line, status=status, says=says)


class Replacing(Scratch):
    def test_no_output_replaces_one_of_our_files_of_another_kind(self) -> None:
        self.cpu("-s=8", "-jsonfile=in", "-dump=dump")
        write("results", dict(sorted(read("in").items())))
        write("tuning", {"tuning_version": 1, "entries": []})
        write("selftest", {"schema_version": 1, "passed": True})
        write("list", [{"s": 8}])
        write("specs", {"description": "mine", "Specs": []})
        Path("suite").write_text('\ufeff// mine\n{"cases": [{"s": 8}]}', encoding="utf-8")
        header = b'{"q":{"dtype":"F16","shape":[0],"data_offsets":[0,0]}}'
        Path("capture").write_bytes(struct.pack("<Q", len(header)) + header)
        Path("library").write_bytes(Path(BENCH).read_bytes()[:64])
        Path("mine.py").write_text("import fmha_bench\n")
        self.call(BENCH, "report", "in", "-o=page.html")
        before = contents()
        for words, flag, own in (
            (RUN, "-jsonfile", "results"),
            (RUN, "-dump", "dump"),
            (["fuzz", "-cases=1"], "-jsonfile", "results"),
            (["selftest"], "-jsonfile", "selftest"),
            (["tune", "-backend=cpu", "-s=8"], "-o", "tuning"),
            (["merge", "in"], "-o", "results"),
            (["merge", "in"], "-jsonfile", "results"),
            (["report", "in"], "-o", "page.html"),
            (["compare", "in", "in"], "-o", "page.html"),
        ):
            for name in before.keys() - {own, "in"}:
                says = f"{flag}={name} would overwrite"
                self.call(BENCH, *words, f"{flag}={name}", status=255, says=says)
        self.assertEqual(contents(), before)

    def test_an_output_replaces_its_own_kind_and_what_is_not_ours(self) -> None:
        Path("r").write_text("{'not': JSON}")
        for length in (8, 16):
            self.cpu(f"-s={length}", "-jsonfile=r", "-dump=t")
            self.call(BENCH, "report", "r", "-format=gbench", "-o=g")
        self.assertEqual((lengths("r"), sorted(os.listdir())), ([16], ["g", "r", "t"]))

    def test_two_outputs_are_told_apart_by_identity_before_either_exists(self) -> None:
        os.symlink("o.bin", "link")
        os.symlink(".", "here")
        for dump in ("./o.bin", "link", "here/o.bin", os.path.abspath("o.bin"), "o.bin.journal"):
            self.cpu("-s=8", f"-dump={dump}", "-jsonfile=o.bin", status=255, says="would overwrite")
        self.assertCountEqual(os.listdir(), ["link", "here"])
        self.cpu("-s=8", "-dump=/dev/null", "-jsonfile=/dev/null")

    def test_an_input_is_known_by_identity_whatever_it_holds(self) -> None:
        self.cpu("-s=8", "-dump=t")
        os.link("t", "hard")
        self.cpu("-load=t", "-dump=hard", status=255, says="would overwrite the inputs -load=t")
        Path("x").touch()
        for flag in ("-specs", "-tuning"):
            self.cpu("-s=8", f"{flag}=x", "-jsonfile=./x", status=255, says=f"{flag}=x; give")

    def test_a_file_that_a_run_is_writing_is_refused_until_that_run_is_gone(self) -> None:
        self.cpu("-s=8", "-jsonfile=other")
        os.symlink("r.json", "link")
        first = self.hang(16, "-s=8,16", "-jsonfile=r.json")
        for words in (
            [*RUN, "-jsonfile=link"],
            [*RUN, "-jsonfile=r.json", "-resume"],
            ["fuzz", "-jsonfile=r.json"],
            ["merge", "r.json", "-o=r.json"],
            ["merge", "other", "-jsonfile=r.json"],
        ):
            self.call(BENCH, *words, status=255, says="is being written by another run")
        self.fake("-s=8,16", "-jsonfile=r.json", "-resume", "-dry-run")
        first.kill()
        first.wait()
        self.fake("-s=8,16", "-jsonfile=r.json", "-resume")
        self.assertEqual(lengths("r.json"), [8, 16])
        self.assertCountEqual(os.listdir(), ["other", "link", "r.json"])


class NothingRan(Scratch):
    def test_good_results_stay(self) -> None:
        self.cpu("-s=8", NOTHING, "-jsonfile=refusals", status=254)
        self.assertEqual([r["status"] for r in read("refusals")["results"]], ["unsupported"])
        self.cpu("-s=8", "-jsonfile=r")
        self.cpu("-s=8", "-format=ck", "-jsonfile=ck")
        before = contents()
        says = "is left as it was"
        self.cpu("-s=8,16", NOTHING, "-jsonfile=r", status=254, says=says)
        self.cpu("-s=8", NOTHING, "-format=ck", "-jsonfile=ck", status=254, says=says)
        self.cpu("-b=4096", "-h=64", "-s=1024k", "-jsonfile=r", status=255, says=says)
        self.cpu("-s=8", "-shard=1/2", "-jsonfile=r", says=says)
        self.call(BENCH, "fuzz", "-backend=cpu", NOTHING, "-jsonfile=r", status=254)
        self.merge("refusals", "-jsonfile=r", status=254, says=says)
        self.assertEqual(contents(), before)

    def test_refusals_replace_refusals_and_come_along_with_a_case_that_ran(self) -> None:
        for length in (8, 16):
            self.cpu(f"-s={length}", NOTHING, "-jsonfile=r", status=254)
            self.assertEqual(lengths("r"), [length])
        self.cpu("-s=8", "-d=584,8,592", "-jsonfile=r")
        statuses = [result["status"] for result in read("r")["results"]]
        self.assertEqual(statuses, ["unsupported", "pass", "unsupported"])


class Streams(Shell):
    def test_a_descriptor_is_written_where_it_stands(self) -> None:
        self.cpu("-s=8", "-jsonfile=r")
        table = self.call(BENCH, "report", "r", "-format=csv").stdout
        for path, redirection in (
            ("/dev/stdout", ">>log"),
            ("/proc/self/fd/1", ">>log"),
            ("/dev/stderr", "2>>log"),
            ("/dev/fd/7", "7>>log"),
        ):
            Path("log").write_text("earlier\n")
            self.shell(["report", "r", "-format=csv", "-o", path], redirection)
            self.assertEqual(Path("log").read_text(), "earlier\n" + table)
        self.shell([*RUN, "-jsonfile=/dev/stdout"], ">run")
        self.assertEqual(lengths("run"), [8])

    def test_a_file_that_the_shell_has_open_is_not_replaced(self) -> None:
        self.cpu("-s=8", "-jsonfile=r")
        Path("log").write_text("earlier\n")
        before = contents()
        self.shell(["report", "r", "-o=log"], ">>log", 255, "is also where stdout goes")
        self.shell([*RUN, "-jsonfile=log"], ">>log", 255, "is also where stdout goes")
        self.shell(["report", "r", "-format=csv"], ">>r", 255, "would overwrite the input r")
        self.shell(["report", "r", "-o=/dev/stdin"], "<log", 255, "cannot be written")
        self.assertEqual(contents(), before)

    def test_every_command_fails_when_its_stdout_is_lost(self) -> None:
        self.cpu("-s=8", "-jsonfile=r")
        for words in (
            *([*RUN, f"-format={form}"] for form in ("table", "ck", "csv", "md", "gbench")),
            [*RUN, "-jsonfile=-"],
            [*RUN, "-dry-run"],
            ["--help"],
            ["--version"],
            ["list"],
            ["info"],
            ["stress", "-backend=cpu", "-num-kernels=1"],
            ["fuzz", "-backend=cpu", "-cases=1", "-s=8", "-s_k=8"],
            ["tune", *RUN[1:], "-direction=fwd", "-o=-"],
            ["merge", "r", "-o=-"],
            ["report", "r", "-o=-"],
            ["compare", "r", "r"],
        ):
            self.shell(words, ">/dev/full", 255, "standard output could not be written")
        self.shell([*RUN, "-rtol=0", "-atol=0"], ">/dev/full", 254, "could not be written")

    def test_closed_streams_cost_only_what_went_to_them(self) -> None:
        for isolate in ("-isolate=0", "-isolate=1"):
            for closing, status in ((">&- 2>&-", 255), ("<&- >&- 2>&-", 255), ("<&- 2>&-", 0)):
                self.shell([*RUN, "-s=8,16", isolate, "-jsonfile=r"], closing, status)
                self.assertEqual((lengths("r"), read("r")["complete"]), ([8, 16], True))
                os.remove("r")


unittest.main()
