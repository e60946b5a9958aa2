"""From the interface's problem to the function's, and to the features that it needs."""

from collections.abc import Container, Iterable
from typing import get_args

import torch

from . import _abi as abi
from ._declaration import Feature, Step, Unsupported, require
from ._problem import Lengths, Pattern, Problem, Scaling, Sequence
from ._tensors import lengths_in, output_dtype


def abilities_of(taken: Container[Feature]) -> int:
    abilities: dict[Feature, int] = {
        "device_lengths": abi.TAKES_DEVICE_LENGTHS,
        "align_16": abi.TAKES_16_BYTE_ALIGNMENT,
    }
    return sum(ability for name, ability in abilities.items() if name in taken)


def bits_of(steps: Iterable[Step]) -> int:
    return sum(getattr(abi, name.upper().replace("-", "_")) for name in steps)


def describe(p: abi.Problem, device: torch.device) -> Problem:
    """The problem without its tensors."""
    window = (max(p.mask_left, -1), max(p.mask_right, -1))
    uneven = bool(p.device_lengths) or any(s != s_k for s, s_k in lengths_in(p))
    shifted = p.mask_alignment == abi.BOTTOM_RIGHT and uneven
    count = p.sequence_count or p.b
    return Problem(
        device=device,
        out_dtype=output_dtype(p),
        scale=p.scale,
        backward=p.direction == abi.BACKWARD,
        wants_lse=bool(p.write_lse),
        window=window,
        bottom_right=shifted and window != (-1, -1),
        sink_keys=p.sink_keys,
        chunk=p.chunk,
        pattern=get_args(Pattern)[p.pattern],
        pattern_sizes=(p.pattern_sizes[0], p.pattern_sizes[1]),
        topk=p.topk,
        v_in_k=bool(p.v_in_k),
        fp8_latent=bool(p.fp8_latent),
        has_sinks=bool(p.has_sinks),
        soft_cap=p.soft_cap,
        dropout=p.drop_256ths / 256,
        deterministic=bool(p.deterministic),
        sequences=() if p.device_lengths else _sequences(p),
        lengths=_bounds(p) if p.device_lengths else None,
        shared_keys=p.shared_keys,
        new_key_counts=tuple(p.new_key_counts[:count]) if p.new_key_counts else (),
        rotary_interleaved=bool(p.rotary_interleaved),
        batch_invariant=bool(p.batch_invariant),
        scaling=get_args(Scaling)[p.scaling],
    )


def admit(p: abi.Problem, sm_count: int, problem: Problem, taken: frozenset[Feature]) -> None:
    """Declines a problem that the function has not asked for."""
    fp8 = p.input_type in (abi.E4M3, abi.E5M2)
    beyond = {
        "-cache_batch_idx with pages": p.indexed and p.page_rows,  # the table's size is not told
        "-num_splits above 1": p.num_splits > 1,
        "-sm-count": sm_count,
        "8-bit backward": fp8 and problem.backward,  # autograd would round gradients to 8 bits
    }
    for what, present in beyond.items():
        require(not present, f"no Python backend takes {what}")

    needs: dict[Feature, object] = {
        "window": problem.window not in ((-1, -1), (-1, 0)),
        "bottom_right": problem.bottom_right,
        "masks": not problem.only_window,
        "topk": p.topk,
        "v_in_k": p.v_in_k,
        "fp8_latent": p.fp8_latent,
        "sinks": p.has_sinks,
        "dsinks": p.write_dsinks and problem.backward,
        "bias": p.bias_kind == abi.ELEMENTWISE_BIAS,
        "dbias": p.write_dbias,
        "alibi": p.bias_kind == abi.ALIBI,
        "soft_cap": p.soft_cap,
        "dropout": p.drop_256ths,
        "deterministic": p.deterministic,
        "sequences": p.sequence_count and not p.device_lengths,
        "pages": p.page_rows,
        "slots": p.indexed,
        "append": p.new_keys,
        "uneven_append": p.uneven_new_keys,
        "rope": p.rotary_dim,
        "batch_invariant": p.batch_invariant,
        "fp8": fp8,
        "fp8_kv": p.fp8_kv,
        "head_scales": p.scaling == abi.PER_HEAD,
        "fine_scales": p.scaling in (abi.PER_BLOCK, abi.PER_PAGE),
        "fp32_output": p.fp32_output,
        "v_columns": p.v.column != 1 and not p.v_in_k,
        "negative_scale": p.scale < 0,
        "empty": any(0 in pair for pair in lengths_in(p)),
    }
    if missing := [name for name, needed in needs.items() if needed and name not in taken]:
        raise Unsupported(f"needs features={missing}, which its @fmha_bench.backend does not list")


def _bounds(p: abi.Problem) -> Lengths:
    return Lengths(
        count=p.sequence_count,
        max_seqlen_q=p.max_queries,
        max_seqlen_k=p.max_keys,
        max_total_k=p.max_total_keys,
    )


def _sequences(p: abi.Problem) -> tuple[Sequence, ...]:
    if p.page_rows and not p.sequence_count:  # k's shape no longer tells the length
        return tuple(Sequence(n, slice(0, p.s), slice(0, p.s_k)) for n in range(p.b))
    return tuple(
        Sequence(
            one.batch,
            slice(one.first_query, one.first_query + one.queries),
            slice(one.first_key, one.first_key + one.keys),
        )
        for one in p.sequences[: p.sequence_count]
    )
