"""FlexAttention, compiled for each problem's own sizes.

Its `BlockMask` is not timed. Blocks of 64 are autotuned. Sinks rescale O afterwards, so their
backward declares `rounded-scores`.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention.flex_attention import AuxRequest, BlockMask, flex_attention

from .. import Problem, Step, backend, require
from .._masks import sample

_TILE, _SMALL_TILE = 128, 64
_SAMPLES_AT_ONCE = 1 << 28


def _attend(
    q: Tensor, k: Tensor, v: Tensor, sinks: Tensor | None, **options: Any
) -> tuple[Tensor, Tensor | None]:
    """It has no sinks, so they take their share of each row afterwards."""
    o, extras = flex_attention(q, k, v, **options)
    if sinks is None:
        return o, extras.lse
    kept = torch.sigmoid(extras.lse.clamp_min(torch.finfo(sinks.dtype).min) - sinks[:, None])
    return (o * kept[..., None]).to(o.dtype), torch.logaddexp(extras.lse.detach(), sinks[:, None])


# Its default kernels are too large for small tiles, and only a search offers others.
_COMPILED = {
    tile: torch.compile(_attend, dynamic=False, fullgraph=True, mode=mode)
    for tile, mode in ((_TILE, None), (_SMALL_TILE, "max-autotune-no-cudagraphs"))
}


def _steps(problem: Problem) -> list[Step]:
    """Its backward gets dO rescaled and rounded again, so dP is good to only 16 bits."""
    return ["rounded-scores"] if problem.backward and problem.has_sinks else []


@backend(
    features=[
        "window",
        "bottom_right",
        "masks",
        "sinks",
        "dsinks",
        "bias",
        "dbias",
        "alibi",
        "soft_cap",
        "deterministic",
        "v_columns",
        "negative_scale",
    ],
    allow=_steps,
)
def flex(q: Tensor, k: Tensor, v: Tensor, problem: Problem) -> tuple[Tensor, Tensor | None]:
    require(min(q.shape[3], v.shape[3]) >= 16, "FlexAttention takes head dims from 16 up")
    s, s_k = q.shape[2], k.shape[2]
    tile = _SMALL_TILE if s >= _TILE and _grain(problem, s, s_k) == _SMALL_TILE else _TILE
    o, lse = _COMPILED[tile](
        q,
        k,
        v,
        problem.sinks,
        score_mod=_score_mod(problem, problem.shift(s, s_k)),
        block_mask=problem.per_mask("blocks", lambda now: _block_mask(now, s, s_k, tile)),
        scale=problem.scale,
        enable_gqa=q.shape[1] != k.shape[1],
        return_aux=AuxRequest(lse=problem.wants_lse or problem.sinks is not None),
    )
    return o, lse


def _score_mod(problem: Problem, shift: int) -> Callable[..., Tensor]:
    cap, bias, slopes = problem.soft_cap, problem.bias, problem.alibi_slopes

    def modify(score: Tensor, b: Tensor, h: Tensor, i: Tensor, j: Tensor) -> Tensor:
        if cap:
            score = cap * torch.tanh(score / cap)
        if bias is not None:
            score = score + bias[b, h, i, j]
        if slopes is not None:
            score = score - slopes[b, h] * (i + shift - j).abs()
        return score

    return modify


def _grain(problem: Problem, s: int, s_k: int) -> int:
    """The side of the squares of scores that are all seen or all hidden. It divides a tile's."""
    if problem.pattern != "blocks" or problem.window != (-1, -1):
        return 1
    return math.gcd(_TILE, problem.pattern_sizes[0], problem.chunk, problem.shift(s, s_k))


def _block_mask(problem: Problem, s: int, s_k: int, tile: int) -> BlockMask | None:
    """`create_block_mask` would hold every score of every head at once."""
    if problem.only_window and problem.window == (-1, -1):
        return None
    grain = _grain(problem, s, s_k)
    side = tile // grain
    queries, keys = (torch.arange(0, count, grain, device=problem.device) for count in (s, s_k))
    per_row = sample(problem, s, s_k, queries[:1], keys, None).numel()
    some, every = [], []
    for rows in queries.split(side * max(_SAMPLES_AT_ONCE // (side * per_row), 1)):
        seen = sample(problem, s, s_k, rows, keys, None)
        seen = torch.nn.functional.pad(seen, (0, -len(keys) % side, 0, -len(rows) % side))
        tiles = seen.unflatten(3, (-1, side)).unflatten(2, (-1, side))
        some.append(tiles.any((3, 5)))
        every.append(tiles.all((3, 5)))
    full = torch.cat(every, 2)
    return BlockMask.from_kv_blocks(
        *_listed(torch.cat(some, 2) & ~full),
        *_listed(full),
        BLOCK_SIZE=tile,
        mask_mod=problem.mask_mod(s, s_k),
        seq_lengths=(s, s_k),
    )


def _listed(tiles: Tensor) -> tuple[Tensor, Tensor]:
    """How many each row has, and their columns before the others."""
    order = tiles.int().argsort(dim=-1, descending=True, stable=True)
    dense = torch.contiguous_format  # its kernels count on that, even along an axis of size 1
    return tiles.sum(-1).int(memory_format=dense), order.int(memory_format=dense)
