"""The part of scripts/board that follows the measuring."""

import argparse
import os
import re
import sys
from pathlib import Path

from . import data, offboard, special, tables
from .rows import DECODE, FP8, ROOT, TRAINING, Board, BoardError, read_boards

CHART = "board.svg"
SOME_ROW_DID_NOT_PASS = 254

OVERVIEWS = {TRAINING: tables.overview, DECODE: special.decode_overview, FP8: special.fp8_overview}
DETAILS = {TRAINING: tables.details, DECODE: special.decode_details, FP8: special.fp8_details}


def replace_file(path: Path, text: str) -> None:
    part = path.with_name(f"{path.name}.{os.getpid()}.part")
    try:
        part.write_text(text, encoding="utf-8")
        part.replace(path)
    finally:
        part.unlink(missing_ok=True)


def in_full(boards: dict[str, Board]) -> str:
    blocks = [tables.legend(next(iter(boards.values())))]
    for section, board in boards.items():
        blocks += OVERVIEWS[section](board) + DETAILS[section](board)
    return "\n\n".join(blocks)


def for_page(section: str, board: Board) -> str:
    blocks = [*OVERVIEWS[section](board), f"[Every row]({data.file_of(section)})"]
    if section == TRAINING:
        chart = f"![Each row's ratio to its best peer, forward and backward]({CHART})"
        blocks = [tables.legend(board), *blocks, chart]
    return "\n\n".join(blocks)


def with_section(page: Path, text: str, section: str, board: Board) -> str:
    begin, end = f"<!-- {section} -->", f"<!-- /{section} -->"
    pieces = re.split(f"({begin}|{end})", text)
    if pieces[1::2] != [begin, end]:
        raise BoardError(f"{page} needs one {begin} and then one {end}; add them, or use --print")
    pieces[2] = f"\n\n{for_page(section, board)}\n\n"
    return "".join(pieces)


def rewrite(page: Path, boards: dict[str, Board]) -> None:
    text = page.read_text(encoding="utf-8")
    for section, board in boards.items():
        text = with_section(page, text, section, board)
    if TRAINING in boards:
        from . import chart

        replace_file(page.with_name(CHART), chart.svg(boards[TRAINING]))
        print(f"board: wrote {page.with_name(CHART)}", file=sys.stderr)
    page.with_name(data.DIRECTORY).mkdir(exist_ok=True)
    for section, board in boards.items():
        replace_file(page.parent / data.file_of(section), data.text(section, board))
    replace_file(page, text)
    print(f"board: wrote the sections {', '.join(boards)} of {page}", file=sys.stderr)


def main() -> int:
    parser = argparse.ArgumentParser(prog="board")
    parser.add_argument("--draw", type=int)
    parser.add_argument("--print", action="store_true")
    parser.add_argument("--has-chart", action="store_true", help="only say so, by the status")
    parser.add_argument("--page", type=Path, default=ROOT / "docs/reference/performance.md")
    parser.add_argument("results", type=Path, nargs="*")
    options = parser.parse_args()
    if options.draw is not None:
        sys.stdout.write(offboard.suite_text(options.draw))
        return 0

    boards = read_boards(options.results)
    if options.has_chart:
        return 0 if TRAINING in boards and not options.print else 1
    if options.print:
        print(in_full(boards))
    else:
        rewrite(options.page, boards)
    rows = [row for board in boards.values() for row in board.rows]
    missing = sum(row.ours.status != "pass" for row in rows)
    if missing:
        print(f"board: {missing} of {len(rows)} cases did not run or pass", file=sys.stderr)
    return SOME_ROW_DID_NOT_PASS if missing else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (BoardError, OSError, UnicodeError) as error:
        sys.exit(f"board: error: {error}")
