"""tidy_commands.py BUILD: writes BUILD/lint/compile_commands.json, for clang-tidy.

Each source has a command of its own, also where the build joins them, since some checks pass over
included files. GCC's precompiled headers are left out: clang cannot read them.
"""

import json
import re
import sys
from pathlib import Path

PRECOMPILED = re.compile(r" -fpch-preprocess| -Winvalid-pch| -include \S*cmake_pch\.hxx")
# The lint's own precompiled header is C++20, so a file that builds as C++17 is read as that too.
OLDER_STANDARD = " -std=c++17"


def sources_in(file: Path) -> list[str]:
    if file.parent.name != "Unity":
        return [str(file)]
    return re.findall(r'^#include "(.*)"$', file.read_text(), re.MULTILINE)


def main(build: Path) -> None:
    entries = [
        {
            "directory": entry["directory"],
            "command": PRECOMPILED.sub("", entry["command"])
            .replace(OLDER_STANDARD, "")
            .replace(entry["file"], source),
            "file": source,
        }
        for entry in json.loads((build / "compile_commands.json").read_text())
        for source in sources_in(Path(entry["file"]))
    ]
    (build / "lint").mkdir(exist_ok=True)
    (build / "lint/compile_commands.json").write_text(
        json.dumps(entries, indent=1, ensure_ascii=False)
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
