"""pip's ways to install the package, on a copy of what it is made from."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

from driver import PACKAGES, ROOT, SMALL, Run, WithTorch, environment, main, need

# In place of the project's own, so that nothing is compiled again.
AS_BUILT = """cmake_minimum_required(VERSION 3.25)
project(fmha_bench VERSION {version} LANGUAGES NONE)
add_custom_target(fmha_bench)
add_custom_target(fmha_ops)
install(SCRIPT "{build}/cmake_install.cmake" ALL_COMPONENTS)
"""
COMPILED = ["fmha_bench", "libfmha_ops.so", "re2-licence.txt", "chartjs-licence.txt"]


def files_in(directory: Path) -> set[Path]:
    return {
        path.relative_to(directory)
        for path in directory.rglob("*")
        if path.is_file() and not {"__pycache__", ".git"} & set(path.parts)
    }


class Package(WithTorch):
    def pip(self, command: str, *words: object) -> None:
        offline = ["--quiet", "--no-index", "--no-deps", "--no-build-isolation", "--no-cache-dir"]
        self.run_in_copy(sys.executable, "-m", "pip", command, *offline, *words)

    def run_in_copy(self, *words: object) -> None:
        done = subprocess.run(list(map(str, words)), cwd=self.copy, capture_output=True, text=True)
        self.assertEqual(done.returncode, 0, f"{words}\n{done.stdout}\n{done.stderr}")

    def setUp(self) -> None:
        need("scikit_build_core", "pip")
        if shutil.which("git") is None:
            raise unittest.SkipTest("git is not installed")
        directory = tempfile.TemporaryDirectory(prefix="fmha_package_")
        self.addCleanup(directory.cleanup)
        self.scratch = Path(directory.name)
        self.copy = self.scratch / "sources"
        shutil.copytree(PACKAGES, self.copy / "scripts/python")
        (self.copy / "docs/guide").mkdir(parents=True)
        readme = "docs/guide/python.md"
        for name in ("pyproject.toml", "LICENSE", ".gitignore", readme):
            shutil.copy(ROOT / name, self.copy / name)
        self.version = subprocess.check_output(
            [os.environ["FMHA_BENCH"], "--version"], text=True
        ).split()[1]
        lists = AS_BUILT.format(version=self.version, build=os.environ["FMHA_BUILD"])
        (self.copy / "CMakeLists.txt").write_text(lists)
        (self.copy / "build/lib/fmha_bench").mkdir(parents=True)
        (self.copy / "build/lib/fmha_bench/stale.py").touch()

    def test_a_wheel_and_a_git_url_install_the_same_working_package(self) -> None:
        before = files_in(self.copy)
        self.pip("wheel", "--wheel-dir", self.scratch, ".")
        self.assertEqual(files_in(self.copy), before)
        (wheel,) = self.scratch.glob("*.whl")
        self.assertRegex(wheel.name, f"^fmha_bench-{re.escape(self.version)}-py3-none-linux_")
        self.pip("install", "--no-compile", "--target", self.scratch / "wheel", wheel)

        self.run_in_copy("git", "init", "--quiet")
        self.run_in_copy("git", "add", ".")
        author = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        self.run_in_copy("git", *author, "commit", "--no-gpg-sign", "--message=All")
        url = f"git+{self.copy.as_uri()}"
        self.pip("install", "--no-compile", "--target", self.scratch / "git", url)

        for way in ("wheel", "git"):
            installed = files_in(self.scratch / way / "fmha_bench")
            compiled = {Path("_compiled", name) for name in COMPILED}
            self.assertEqual(installed, files_in(PACKAGES / "fmha_bench") | compiled)
            self.assertIn(Path("py.typed"), installed)
            (information,) = (self.scratch / way).glob("*.dist-info")
            self.assertIn("License-Expression: MIT\n", (information / "METADATA").read_text())
            licence = (information / "licenses/LICENSE").read_text()
            self.assertEqual(licence, (ROOT / "LICENSE").read_text())
        backends = f"-backend={ROOT / 'examples/five_lines.py'},py:ops"
        run = self.run_command(self.scratch / "git", f"{SMALL} -h_k=4 -mask=0,1", backends)
        for name in ("five_lines", "ops"):
            self.expect(run, name, "pass")
            self.assertEqual(len(run.results(name)), 4)

    def test_the_python_files_install_alone_and_say_what_they_lack(self) -> None:
        target = self.scratch / "alone"
        self.pip("install", "--no-compile", "--target", target, "-Cwheel.cmake=false", ".")
        self.assertEqual(files_in(target / "fmha_bench"), files_in(PACKAGES / "fmha_bench"))
        run = self.run_command(target, SMALL)
        self.assertEqual(run.status, 1)
        self.assertRegex(run.stderr, "^fmha_bench: error: there is no .*run `pip install .`")

    def run_command(self, target: Path, flags: str, *more: str) -> Run:
        """The one that pip has installed, with no word of the build or the interpreter."""
        env = environment(False, target, FMHA_BUILD="", FMHA_PYTHON="")
        words = [str(target / "bin/fmha_bench"), *flags.split(), *more, "-jsonfile=-"]
        done = subprocess.run(words, cwd=self.scratch, env=env, capture_output=True, text=True)
        return Run(done.returncode, done.stdout, done.stderr)


if __name__ == "__main__":
    main()
