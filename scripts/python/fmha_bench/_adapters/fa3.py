"""FlashAttention-3. It chooses its splits, but takes one under -batch_invariant.

On a cache with lengths in device memory its scheduling is timed, and a copy of Q too unless
-iperm=0. With lengths on the host the schedule comes beforehand, from `get_scheduler_metadata`.
"""

from typing import Any

import flash_attn_interface
from torch import Tensor

from .. import Feature, Problem, backend, require
from .fa3_cache import attend_to_cache
from .flash import FEATURES, attend, descales_of

OF_CACHES: list[Feature] = ["pages", "slots", "append", "uneven_append", "rope", "device_lengths"]


@backend(features=[*FEATURES, *OF_CACHES, "masks", "fp8", "head_scales", "batch_invariant"])
def fa3(q: Tensor, k: Tensor, v: Tensor, problem: Problem) -> tuple[Tensor, Tensor | None]:
    d, d_v = q.shape[3], v.shape[3]
    require(
        d % 8 == d_v % 8 == 0 and (d == d_v <= 256 or (128 < d <= 192 and 96 < d_v <= 128)),
        "FlashAttention-3 takes equal head dims that are multiples of 8 up to 256, or 192 with 128",
    )
    require(
        not problem.deterministic or d <= 192,
        "FlashAttention-3 is deterministic only with head dims up to 192",
    )
    require(
        problem.pattern == "none" and not problem.sink_keys,
        "FlashAttention-3 takes no mask but a window and -chunk",
    )
    require(not (problem.chunk and problem.backward), "FlashAttention-3's backward takes no -chunk")
    # With 0 it chooses, by the whole batch.
    options: dict[str, Any] = {"num_splits": int(problem.backward or problem.batch_invariant)}
    if problem.chunk:
        options["attention_chunk"] = problem.chunk
    if problem.fp8_scales is not None:
        names = ("q_descale", "k_descale", "v_descale")
        options.update(zip(names, descales_of("FlashAttention-3", q, k, v, problem)))
    of_cache = (problem.block_table, problem.cache_index, problem.k_new, problem.rotary_cos)
    if any(tensor is not None for tensor in of_cache):
        return attend_to_cache(q, k, v, problem, options)
    require(problem.lengths is None, "py:fa3 takes lengths in device memory only with a cache")
    options["return_attn_probs"] = problem.wants_lse
    return attend(flash_attn_interface, q, k, v, problem, **options)
