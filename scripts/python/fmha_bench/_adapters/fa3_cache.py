"""FlashAttention-3 on a KV cache.

Its scheduling is timed where the project's own is: with lengths in device memory it runs within
the call, and with lengths on the host it runs once beforehand, as `get_scheduler_metadata`.
"""

from typing import Any

import flash_attn_interface
import torch
from torch import Tensor

from .. import Lengths, Problem, require
from .flash import lengths_of, require_bottom_right, starts_of, window_of

Arguments = dict[str, Any]
_UNEVEN = "FlashAttention-3 takes uneven new keys only packed; use -mode=1 -lengths=device"


def attend_to_cache(
    q: Tensor, k: Tensor, v: Tensor, problem: Problem, options: Arguments
) -> tuple[Tensor, Tensor]:
    if problem.lengths is None:
        lengths, longest = problem.once("lengths", lambda: _on_host(q, k, problem))
    else:
        lengths, longest = _on_device(q, problem, problem.lengths), problem.lengths.max_seqlen_k
    table, room = problem.block_table, k.shape[2]
    if table is not None:  # it takes the table's width for the longest sequence
        table = table[:, : -(-longest // k.shape[2])]
        room *= table.shape[1]
    window = window_of(problem, q.shape[2] + room)
    if problem.lengths is None:
        options["scheduler_metadata"] = problem.once(
            "schedule", lambda: _schedule(q, k, v, problem, lengths, room, options["num_splits"])
        )

    def rows_first(tensor: Tensor | None, starts: str) -> Tensor | None:
        if tensor is None:
            return None
        rows = tensor.transpose(1, 2)
        return rows if lengths.get(starts) is None else rows.flatten(0, 1)

    # flash_attn_with_kvcache passes its arguments on to this, and has none for seqused_q.
    o, lse, *_ = flash_attn_interface._flash_attn_forward(
        rows_first(q, "cu_seqlens_q"),
        k.transpose(1, 2),
        v.transpose(1, 2),
        k_new=rows_first(problem.k_new, "cu_seqlens_k_new"),
        v_new=rows_first(problem.v_new, "cu_seqlens_k_new"),
        page_table=table,
        kv_batch_idx=problem.cache_index,
        softmax_scale=problem.scale,
        causal=problem.causal,
        window_size_left=window[0],
        window_size_right=window[1],
        softcap=problem.soft_cap,
        **_rotation(q, problem, room),
        **lengths,
        **options,
    )
    if lengths["cu_seqlens_q"] is not None:
        batch = (q.shape[0], q.shape[2])
        o, lse = o.unflatten(0, batch), lse.unflatten(1, batch).transpose(0, 1)
    return o.transpose(1, 2), lse


def _on_device(q: Tensor, problem: Problem, lengths: Lengths) -> Arguments:
    require_bottom_right(problem, square=False)
    require(lengths.cu_seqlens_k is None, "FlashAttention-3 appends to no packed keys; add pages")
    appends = problem.k_new is not None
    require(lengths.seqlens_new is None, _UNEVEN)
    require(
        not appends or lengths.cu_seqlens_new is not None,
        "with one count of new keys FlashAttention-3 leaves no sequence out; use -lengths=host",
    )
    starts = lengths.cu_seqlens_q
    if starts is None:  # given seqused_q alone, its combine kernel drops the batch strides
        starts = problem.once("starts", lambda: starts_of(problem, [q.shape[2]] * len(q)))
    return {
        "cu_seqlens_q": starts,
        "seqused_q": lengths.seqlens_q,
        "max_seqlen_q": lengths.max_seqlen_q,
        "seqused_k": lengths.old_seqlens_k if appends else lengths.seqlens_k,
        "cu_seqlens_k_new": lengths.cu_seqlens_new,
    }


def _on_host(q: Tensor, k: Tensor, problem: Problem) -> tuple[Arguments, int]:
    """The lengths, and the most keys of a sequence."""
    b, _, s, _ = q.shape
    queries, keys = lengths_of(problem, s, k.shape[2], b)
    require_bottom_right(problem, queries == keys)
    require(not problem.new_key_counts, _UNEVEN)
    require(
        sum(queries) == b * s and all(one.keys.start == 0 for one in problem.sequences),
        "py:fa3 takes padded queries only with lengths in device memory, and no packed keys",
    )
    new = 0 if problem.k_new is None else problem.k_new.shape[2]
    old = torch.tensor([count - new for count in keys], dtype=torch.int32, device=problem.device)
    starts = starts_of(problem, queries) if len(queries) != b else None
    return {"cu_seqlens_q": starts, "max_seqlen_q": max(queries), "seqused_k": old}, max(keys)


def _schedule(
    q: Tensor, k: Tensor, v: Tensor, problem: Problem, lengths: Arguments, room: int, splits: int
) -> Any:
    return flash_attn_interface.get_scheduler_metadata(
        len(lengths["seqused_k"]),
        lengths["max_seqlen_q"],
        room,
        q.shape[1],
        k.shape[1],
        q.shape[3],
        lengths["seqused_k"],
        qkv_dtype=q.dtype,
        headdim_v=v.shape[3],
        cu_seqlens_q=lengths["cu_seqlens_q"],
        page_size=None if problem.block_table is None else k.shape[2],
        max_seqlen_k_new=0 if problem.k_new is None else problem.k_new.shape[2],
        causal=problem.causal,
        window_size=window_of(problem, q.shape[2] + room),
        has_softcap=problem.soft_cap > 0,
        num_splits=splits,
    )


def _rotation(q: Tensor, problem: Problem, room: int) -> Arguments:
    cos = problem.rotary_cos
    if cos is None:
        return {}
    require(
        problem.k_new is not None and cos.dtype == q.dtype and cos.shape[1] % 8 == 0,
        "FlashAttention-3's RoPE needs -s_knew, 16 bits and a -rotary_dim in multiples of 16",
    )
    require(
        problem.block_table is None or len(cos) >= room,
        f"FlashAttention-3 wants RoPE's tables as long as the pages; use -s_k={room}",
    )
    # It drops a mask that hides nothing, and then gives all queries one position.
    require(
        problem.window == (-1, -1) or problem.window[1] == 0,
        "py:fa3 takes RoPE with no mask, or with one that ends at the diagonal",
    )
    return {
        "rotary_cos": cos,
        "rotary_sin": problem.rotary_sin,
        "rotary_interleaved": problem.rotary_interleaved,
    }
