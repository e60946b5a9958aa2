"""The project's own kernels through `fmha_bench.ops`: what a PyTorch program gets of them."""

from typing import Any

from torch import Tensor

from .. import Feature, Lengths, Problem, backend, require
from .. import ops as library
from .flash import descales_of, require_bottom_right
from .flash_cache import rows_first, unpacked

FEATURES: list[Feature] = [
    *("window", "bottom_right", "masks", "sinks", "dsinks", "bias", "dbias", "alibi", "soft_cap"),
    *("deterministic", "negative_scale", "empty", "device_lengths", "align_16", "batch_invariant"),
    *("pages", "slots", "append", "uneven_append", "rope", "fp8", "head_scales"),
]


@backend(features=FEATURES)
def ops(q: Tensor, k: Tensor, v: Tensor, problem: Problem) -> tuple[Tensor, Tensor | None]:
    lengths = problem.lengths
    require_bottom_right(problem, square=lengths is None and q.shape[2] == k.shape[2])
    require(problem.bias is None or problem.bias.shape[3], "py:ops takes no bias without keys")
    starts = lengths.cu_seqlens_q if lengths else None
    keys = lengths.cu_seqlens_k if lengths else None
    operands = (rows_first(q, starts), rows_first(k, keys), rows_first(v, keys))
    options = _options(q, k, v, problem, packed=starts is not None)
    of_cache = (problem.block_table, problem.cache_index, problem.k_new, problem.rotary_cos)
    if any(tensor is not None for tensor in of_cache):
        result = library.flash_attn_with_kvcache(*operands, **options | _cache(problem, k.shape[2]))
    else:
        options.update(deterministic=problem.deterministic, return_attn_probs=problem.wants_lse)
        if lengths is None:
            result = library.flash_attn_func(*operands, **options)
        else:
            result = library.flash_attn_varlen_func(*operands, *_packing(lengths), **options)
    o, lse = result if problem.wants_lse else (result, None)
    return unpacked(o, lse, q, starts)


def _options(q: Tensor, k: Tensor, v: Tensor, problem: Problem, packed: bool) -> dict[str, Any]:
    def by_element(tensor: Tensor | None) -> Tensor | None:
        return tensor[0] if packed and tensor is not None else tensor

    mask = problem.mask_tensor
    options = {
        "softmax_scale": problem.scale,
        "window_size": problem.window,
        "attention_chunk": problem.chunk,
        "softcap": problem.soft_cap,
        "num_splits": 0,
        "sinks": problem.sinks,
        "bias": by_element(problem.bias),
        "alibi_slopes": problem.alibi_slopes,
        "mask": by_element(mask) if problem.pattern == "elements" else mask,
        "pattern": problem.pattern,
        "pattern_sizes": problem.pattern_sizes,
        "sink_keys": problem.sink_keys,
        "batch_invariant": problem.batch_invariant,
    }
    if problem.fp8_scales is not None:
        names = ("q_descale", "k_descale", "v_descale")
        options.update(zip(names, descales_of("fmha_bench.ops", q, k, v, problem)))
    return options


def _packing(lengths: Lengths) -> tuple[Any, ...]:
    bounds = (lengths.max_seqlen_q, lengths.max_seqlen_k)
    return lengths.cu_seqlens_q, lengths.cu_seqlens_k, *bounds, lengths.seqlens_q, lengths.seqlens_k


def _cache(problem: Problem, page_rows: int) -> dict[str, Any]:
    lengths, new, table = problem.lengths, problem.k_new, problem.block_table
    require(lengths is not None, "py:ops takes a cache only with -lengths=device")
    assert lengths is not None
    require(
        lengths.seqlens_new is None and lengths.cu_seqlens_k is None,
        "flash_attn_with_kvcache takes no padded new keys, and no packed cache",
    )
    require(new is not None or problem.rotary_cos is None, "py:ops takes RoPE only with -s_knew")
    require(
        problem.bias is None and problem.pattern != "elements",
        "py:ops takes no cache with a bias or a mask by element",
    )
    cached = lengths.seqlens_k if new is None else lengths.old_seqlens_k
    if new is not None and lengths.cu_seqlens_new is None and lengths.seqlens_k is not None:
        cached = lengths.seqlens_k - new.shape[2]  # negative where a sequence is to append none
    return {
        "k": rows_first(new, lengths.cu_seqlens_new),
        "v": rows_first(problem.v_new, lengths.cu_seqlens_new),
        "rotary_cos": problem.rotary_cos,
        "rotary_sin": problem.rotary_sin,
        "rotary_interleaved": problem.rotary_interleaved,
        "cache_seqlens": cached,
        "cache_batch_idx": problem.cache_index,
        "page_table": None
        if table is None
        else table[:, : -(-lengths.max_seqlen_k // page_rows) or 1],
        "cu_seqlens_q": lengths.cu_seqlens_q,
        "seqused_q": lengths.seqlens_q,
        "cu_seqlens_k_new": lengths.cu_seqlens_new,
        "max_seqlen_q": lengths.max_seqlen_q,
        "return_softmax_lse": problem.wants_lse,
    }
