"""The lint would pass over a source that had no command."""

import json
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

SCRIPT = Path(__file__).parents[2] / "scripts" / "lib" / "tidy_commands.py"
PRECOMPILED = "-fpch-preprocess -Winvalid-pch -include /b/cmake_pch.hxx"


class TidyCommands(unittest.TestCase):
    def test_each_source_has_its_own_command_without_the_precompiled_header(self) -> None:
        with tempfile.TemporaryDirectory() as build:
            joined = Path(build, "Unity", "unity_0_cxx.cxx")
            joined.parent.mkdir()
            joined.write_text('/* generated */\n\n#include "/s/a.cpp"\n\n#include "/s/b.cpp"\n')
            entries = [
                {"directory": build, "command": f"c++ {flags} -c {file}", "file": str(file)}
                for flags, file in [(f"-Og {PRECOMPILED}", joined), ("-O3", "/s/c.cpp")]
            ]
            Path(build, "compile_commands.json").write_text(json.dumps(entries))
            subprocess.run([sys.executable, SCRIPT, build], check=True)
            written = json.loads(Path(build, "lint", "compile_commands.json").read_text())
        self.assertEqual(
            {entry["file"]: entry["command"] for entry in written},
            {
                "/s/a.cpp": "c++ -Og -c /s/a.cpp",
                "/s/b.cpp": "c++ -Og -c /s/b.cpp",
                "/s/c.cpp": "c++ -O3 -c /s/c.cpp",
            },
        )


if __name__ == "__main__":
    unittest.main()
