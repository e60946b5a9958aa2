"""The man page as man shows it, and completion as a shell on a terminal does it."""

import os
import pty
import re
import select
import subprocess

from support import BUILD, InScratch, main

PROGRAM = BUILD / "fmha_bench"
MANUAL = BUILD / "manual"

# What is typed, and the arguments that the program then gets.
COMPLETIONS = {
    "self\t": "selftest",
    "fwd -logi\t30": "fwd -logits_soft_cap=30",
    "-pre\tbf1\t": "-prec=bf16",
    "bwd -determ\t": "bwd -deterministic",
    "fwd -backend=cpu,cud\t": "fwd -backend=cpu,cudnn",
    "fwd -model llama3-7\t": "fwd -model llama3-70b",
    "-config=bwd-\t": "-config=bwd-scaling",
    "-config=my_s\t": "-config=my_suite.json",
    "-load=my_t\t": "-load=my_tensors.st",
    "--vers\t": "--version",
    "compare my_s\t-thr\t2": "compare my_suite.json -threshold=2",
    "merge -thr\t": "merge -thr",
    "fwd -thr\t": "fwd -thr",
}


class Man(InScratch):
    def test_it_formats_cleanly_and_has_all_that_the_help_has(self) -> None:
        self.need("groff")
        done = subprocess.run(
            ["groff", "-man", "-ww", "-Tascii", "-P-cbou", MANUAL / "fmha_bench.1"],
            capture_output=True,
            text=True,
            check=True,
        )
        self.assertEqual(done.stderr, "")
        usage = self.output(PROGRAM, "--help=all")
        flags = re.findall(r"^  (-\S+=\S+)", usage, re.MULTILINE)
        commands = re.findall(r"^  fmha_bench ([a-z]+) ", usage, re.MULTILINE)
        self.assertLessEqual({"-s=3328", "-threshold=3", "merge"}, {*flags, *commands})
        for term in [*flags, *commands, "bwd-scaling", "llama3-8b", "CK_REPEAT", "254"]:
            self.assertRegex(done.stdout, rf"(?m)^ +{re.escape(term)}\s")


class Shell(InScratch):
    def check_completions(self, shell: list[str], setup: str) -> None:
        for name in ("my_suite.json", "my_tensors.st"):
            (self.scratch / name).touch()
        ours, theirs = pty.openpty()
        self.addCleanup(os.close, ours)
        environment = {"PATH": os.environ["PATH"], "HOME": str(self.scratch), "TERM": "xterm"}
        process = subprocess.Popen(
            ["setsid", "--ctty", "--wait", *shell],
            stdin=theirs,
            stdout=theirs,
            stderr=theirs,
            cwd=self.scratch,
            env=environment,
        )
        os.close(theirs)
        self.addCleanup(process.wait)
        self.addCleanup(process.kill)

        def arguments(keys: str) -> str:
            os.write(ours, f"{keys}\n".encode())
            screen = b""
            while not (found := re.search(rb"got<([^$>]*)>", screen)):
                self.assertTrue(select.select([ours], [], [], 60)[0], screen)
                screen += os.read(ours, 4096)
            return found[1].decode()

        arguments(f'{setup}; fmha_bench() {{ printf "%s<%s>\\n" got "$*"; }}; fmha_bench')
        for keys, expected in COMPLETIONS.items():
            self.assertEqual(arguments(f"fmha_bench {keys}"), expected)


class Bash(Shell):
    def test_tab_completes_commands_flags_values_and_files(self) -> None:
        self.check_completions(["bash", "--norc", "-i"], f"source '{MANUAL}/fmha_bench.bash'")

    def test_every_value_that_is_offered_parses(self) -> None:
        script = (MANUAL / "fmha_bench.bash").read_text()
        offers = re.findall(r"(-[\w-]+)\) offers='(.+?)'", script)
        self.assertIn(("-prec", "fp16 bf16 fp8 bf8 fp8bf16"), offers)
        for flag, values in offers:
            for value in values.split():
                done = subprocess.run(
                    [PROGRAM, "-dry-run", f"{flag}={value}"], capture_output=True, text=True
                )
                self.assertNotRegex(done.stderr, "is not|is no |cannot be read")


class Zsh(Shell):
    def test_tab_completes_commands_flags_values_and_files(self) -> None:
        self.need("zsh")
        setup = f"fpath=('{MANUAL}' $fpath); autoload -U compinit; compinit -u -D"
        self.check_completions(["zsh", "-f", "-i"], setup)


if __name__ == "__main__":
    main()
