"""The sections on decoding and on fp8. Both compare a case with its plain twin."""

from collections.abc import Sequence
from statistics import geometric_mean

from .rows import DIRECTIONS, PAGE_SIZES, Board, Row
from .tables import (
    conditions,
    cudnn_agreement,
    digest,
    mean_ratio,
    number,
    passed,
    ratio,
    speed,
    table,
    worst_ratio,
)


def recorded(rows: Sequence[Row]) -> list[Row]:
    return [row for row in rows if row.recorded]


def speeds(rows: Sequence[Row]) -> str:
    return ", ".join(f"{speed(row.ours)} ({number(row.best_peer, 0)})" for row in rows)


def over_twins(rows: Sequence[Row]) -> str:
    return digest(
        [row.over_twin for row in rows],
        lambda known: f"{ratio(geometric_mean(known))} ({ratio(min(known))})",
    )


def summary(board: Board, lines: list[list[str]]) -> str:
    raced = [row for row in board.rows if row.best_peer]
    worst = ["the worst row that has a peer", worst_ratio(raced)]
    return table(
        ["rows"], ["figure"], [*lines, worst, ["our rows that passed", passed(board.rows)]]
    )


def decode_overview(board: Board) -> list[str]:
    named = recorded(board.rows)

    def with_pages(size: int) -> list[Row]:
        wanted = [{*row.flags.split(), f"-page_block_size={size}"} for row in named]
        return [row for row in board.rows if set(row.flags.split()) in wanted]

    lines = [
        [f"the {len(named)} recorded rows over their best peer", mean_ratio(named)],
        ["their GB/s of K and V (best peer)", speeds(named)],
        *(
            [f"with pages of {size}, over our speed without (worst)", over_twins(with_pages(size))]
            for size in PAGE_SIZES
        ),
        ["cuDNN in this run over its recorded figure (range)", cudnn_agreement(named)],
    ]
    return ["## Decode", summary(board, lines), conditions(board)]


def decode_details(board: Board) -> list[str]:
    rows = table(
        ["flags"],
        ["ours", "over no pages", "cuDNN", "FA3, recorded", "cuDNN, recorded", "ratio"],
        (
            [
                f"`{row.flags}`",
                speed(row.ours),
                ratio(row.over_twin),
                speed(row.cudnn),
                number(row.recorded.get("fa3"), 0),
                number(row.recorded.get("cudnn"), 0),
                ratio(row.ratio),
            ]
            for row in board.rows
        ),
    )
    return [f"GB/s of K and V. Every row adds `{board.peers['decode']['flags']}`.", rows]


def fp8_table(rows: Sequence[Row], name: str) -> str:
    return table(
        [name],
        ["ours", "ours in bf16", "over bf16", "cuDNN", "FA3, recorded", "ratio"],
        (
            [
                f"`{row.flags}`",
                speed(row.ours),
                speed(row.twin),
                ratio(row.over_twin),
                speed(row.cudnn),
                number(row.recorded.get("fa3"), 0),
                ratio(row.ratio),
            ]
            for row in rows
        ),
    )


def fp8_ways(board: Board) -> dict[str, list[Row]]:
    return {name: board.select(direction, "fp8") for direction, name in DIRECTIONS.items()}


def fp8_overview(board: Board) -> list[str]:
    named = recorded(board.rows)
    lines = [
        [f"the {len(named)} recorded rows over their best peer", mean_ratio(named)],
        ["their TFLOP/s (best peer)", speeds(named)],
        *(
            [f"{name} over our bf16 {name} (worst)", over_twins(rows) or "*no figure*"]
            for name, rows in fp8_ways(board).items()
        ),
    ]
    return ["## fp8", summary(board, lines), conditions(board)]


def fp8_details(board: Board) -> list[str]:
    tables = [fp8_table(rows, name) for name, rows in fp8_ways(board).items() if rows]
    return [f"TFLOP/s. Every row adds `{board.peers['fp8']['flags']}`.", *tables]
