"""The `fmha_bench` command that pip installs: the executable, embedding this interpreter."""

import os
import signal
import sys

from ._files import compiled_file


def main() -> None:
    try:
        program = compiled_file("fmha_bench")
    except FileNotFoundError as error:
        sys.exit(f"fmha_bench: error: {error}")
    if not os.environ.get("FMHA_PYTHON"):
        os.environ["FMHA_PYTHON"] = sys.executable
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    os.execv(program, [program, *sys.argv[1:]])


if __name__ == "__main__":
    main()
