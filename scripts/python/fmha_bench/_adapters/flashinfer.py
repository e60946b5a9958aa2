"""FlashInfer on a paged cache: as a server would call it, and each of its Hopper kernels alone.

Its `plan` runs on the host, once and untimed, so it gets the lengths in host memory. Its list of
pages is not timed either. Arranging fp8 scales and widening XQA's Q are. It compiles for minutes.
"""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from flashinfer import (
    BatchAttention,
    BatchAttentionWithAttentionSinkWrapper,
    BatchPrefillWithPagedKVCacheWrapper,
    xqa,
)
from torch import Tensor

from .. import Feature, Problem, backend, require
from .flash import lengths_of, require_bottom_right, require_fp8bf16, window_of

FEATURES: list[Feature] = [
    "window",
    "bottom_right",
    "sinks",
    "soft_cap",
    "sequences",
    "pages",
    "fp8",
]
_FEW_QUERIES = 64  # up to here, its own choice is the kernel that packs a KV head's query heads
_MOST_XQA_QUERIES = 16
_MOST_XQA_GROUP = 32
_WORKSPACE_BYTES = 128 << 20

# Q, K, V, O and LSE, each with rows before heads. LSE is a logarithm to base 2.
Launch = Callable[[Tensor, Tensor, Tensor, Tensor, Tensor | None, Problem], None]


@dataclass(frozen=True)
class Batch:
    """Some consecutive sequences."""

    queries: list[int]
    keys: list[int]
    pages: Tensor
    first_row: int
    page_size: int

    def page_counts(self) -> list[int]:
        return [-(-count // self.page_size) for count in self.keys]

    def runs(self) -> list["Batch"]:
        """Cut wherever decodes follow prefills, or prefills decodes."""
        batches, row, page = [], self.first_row, 0
        sequences = zip(self.queries, self.keys, self.page_counts())
        for _, run in itertools.groupby(sequences, lambda one: one[0] <= _FEW_QUERIES):
            queries, keys, counts = map(list, zip(*run))
            used = sum(counts)
            batches.append(
                Batch(queries, keys, self.pages[page : page + used], row, self.page_size)
            )
            row, page = row + sum(queries), page + used
        return batches


def attend(
    kernel: str, q: Tensor, k: Tensor, v: Tensor, problem: Problem
) -> tuple[Tensor, Tensor | None]:
    launches = problem.once("plan", lambda: _plan(kernel, q, k, v, problem))
    b, h, s, _ = q.shape
    rows = q.transpose(1, 2).flatten(0, 1)
    o = torch.empty(rows.shape, dtype=problem.out_dtype, device=q.device)
    lse = torch.empty(b * s, h, device=q.device) if problem.wants_lse else None
    for own, launch in launches:
        own_lse = None if lse is None else lse[own]
        launch(rows[own], k.transpose(1, 2), v.transpose(1, 2), o[own], own_lse, problem)
    o = o.unflatten(0, (b, s)).transpose(1, 2)
    return o, None if lse is None else lse.mul_(math.log(2)).unflatten(0, (b, s)).transpose(1, 2)


def _plan(
    kernel: str, q: Tensor, k: Tensor, v: Tensor, problem: Problem
) -> list[tuple[slice, Launch]]:
    batch = _batch_of(q, k, v, problem)
    fp8 = problem.fp8_scales is not None
    if kernel == "xqa" or (kernel == "auto" and fp8 and not _why_not_xqa(batch, q, k, problem)):
        return [(slice(None), _plan_xqa(batch, q, k, problem))]
    require(not fp8 or kernel in ("auto", "fa3"), "only its fa3 and xqa kernels take an 8-bit Q")
    require(not (fp8 and problem.soft_cap), "FlashInfer takes no soft cap in 8 bits")
    require(
        problem.sinks is None or not (fp8 or problem.soft_cap or kernel == "persistent"),
        "FlashInfer takes sinks only in its fa2 and fa3 kernels, in 16 bits with no cap, and in XQA",
    )
    if kernel == "persistent":
        return [(slice(None), _plan_persistent(batch, q, k, problem))]
    return [
        (
            slice(run.first_row, run.first_row + sum(run.queries)),
            _plan_prefill("fa3" if fp8 else kernel, run, q, k, problem),
        )
        for run in (batch.runs() if kernel == "auto" and not fp8 else [batch])
    ]


def _batch_of(q: Tensor, k: Tensor, v: Tensor, problem: Problem) -> Batch:
    require(problem.page_list is not None, "py:flashinfer takes only pages; add -page_block_size")
    require(
        q.shape[3] == v.shape[3] in (64, 128, 256), "FlashInfer takes equal -d of 64, 128 or 256"
    )
    require_fp8bf16("FlashInfer", q, v, problem)
    queries, keys = lengths_of(problem, q.shape[2], k.shape[2])
    require_bottom_right(problem, queries == keys)
    require(sum(queries) == q.shape[0] * q.shape[2], "FlashInfer takes no padded queries")
    require(
        problem.window == (-1, -1)
        or (problem.window[1] == 0 and all(s <= s_k for s, s_k in zip(queries, keys))),
        "FlashInfer's masks end at the diagonal, and leave every query a key",
    )
    return Batch(queries, keys, problem.page_list, 0, k.shape[2])


def _on_host(values: list[int]) -> Tensor:
    return torch.tensor(values, dtype=torch.int32)


def _starts(lengths: list[int]) -> Tensor:
    return _on_host([0, *itertools.accumulate(lengths)])


def _workspace(problem: Problem) -> Tensor:
    return problem.once(
        "workspace", lambda: torch.zeros(_WORKSPACE_BYTES, dtype=torch.uint8, device=problem.device)
    )


def _options(batch: Batch, q: Tensor, k: Tensor, problem: Problem) -> dict[str, Any]:
    return {
        "num_qo_heads": q.shape[1],
        "num_kv_heads": k.shape[1],
        "head_dim_qk": q.shape[3],
        "head_dim_vo": q.shape[3],
        "page_size": batch.page_size,
        "causal": problem.window[1] == 0,
        "sm_scale": problem.scale,
        "logits_soft_cap": problem.soft_cap,
        "q_data_type": q.dtype,
        "kv_data_type": k.dtype,
    }


def _plan_prefill(kernel: str, batch: Batch, q: Tensor, k: Tensor, problem: Problem) -> Launch:
    """Its decode wrapper runs the same fa2 kernel where it uses tensor cores."""
    options = _options(batch, q, k, problem)
    options["window_left"] = window_of(problem, max(batch.keys))[0]
    if problem.sinks is None:
        wrapper = BatchPrefillWithPagedKVCacheWrapper(_workspace(problem), "NHD", backend=kernel)
    else:
        compiled_in = ("q_data_type", "kv_data_type", "head_dim_qk", "head_dim_vo", "window_left")
        wrapper = BatchAttentionWithAttentionSinkWrapper(
            _workspace(problem), "NHD", backend=kernel, **{one: options[one] for one in compiled_in}
        )
    wrapper.plan(
        _starts(batch.queries),
        _starts(batch.page_counts()),
        batch.pages,
        _on_host([(count - 1) % batch.page_size + 1 for count in batch.keys]),
        o_data_type=problem.out_dtype,
        **options,
    )

    def launch(
        q: Tensor, k: Tensor, v: Tensor, o: Tensor, lse: Tensor | None, now: Problem
    ) -> None:
        scales = now.fp8_scales
        by_head = () if scales is None else scales[:3, None].repeat(1, q.shape[1]).unbind()
        more = by_head if now.sinks is None else (now.sinks, now.scale)
        wrapper.run(q, (k, v), *more, out=o, lse=lse, return_lse=lse is not None)

    return launch


def _plan_persistent(batch: Batch, q: Tensor, k: Tensor, problem: Problem) -> Launch:
    require(problem.window[0] < 0, "FlashInfer's BatchAttention takes no window")
    wrapper = BatchAttention("NHD", problem.device)
    wrapper.plan(
        _starts(batch.queries),
        _starts(batch.page_counts()),
        batch.pages,
        _on_host(batch.keys),
        **_options(batch, q, k, problem),
    )

    def launch(
        q: Tensor, k: Tensor, v: Tensor, o: Tensor, lse: Tensor | None, now: Problem
    ) -> None:
        wrapper.run(q, (k, v), out=o, lse=lse, logits_soft_cap=now.soft_cap)

    return launch


def _why_not_xqa(batch: Batch, q: Tensor, k: Tensor, problem: Problem) -> str:
    s = batch.queries[0]
    lacks = {
        "LSE": problem.wants_lse,
        "soft cap": problem.soft_cap,
        "mask but -mask=2": not (problem.causal or (s == 1 and problem.window == (-1, -1))),
        "unequal counts of queries": set(batch.queries) != {s},
        f"more than {_MOST_XQA_QUERIES} queries": s > _MOST_XQA_QUERIES,
        f"more than {_MOST_XQA_GROUP} heads on a KV head": q.shape[1]
        > _MOST_XQA_GROUP * k.shape[1],
        "pages but of 16, 32, 64 or 128 keys": batch.page_size not in (16, 32, 64, 128),
    }
    return next((f"FlashInfer's XQA takes no {what}" for what, met in lacks.items() if met), "")


def _plan_xqa(batch: Batch, q: Tensor, k: Tensor, problem: Problem) -> Launch:
    refusal = _why_not_xqa(batch, q, k, problem)
    require(not refusal, refusal)
    count, s = len(batch.queries), batch.queries[0]
    shape = (count, 1, s, *q.shape[1::2]) if s > 1 else (count, 1, *q.shape[1::2])
    keys = _on_host(batch.keys).to(problem.device)[:, None]
    seen = _on_host([(2 << i) - 1 for i in range(s)]).repeat(count, 1)[:, :, None]
    mask = seen.to(problem.device).view(torch.uint16) if s > 1 else None
    semaphores, scratch = _workspace(problem).tensor_split([8 << 20])
    scale = problem.scale * math.sqrt(q.shape[3])  # it divides by this root itself
    zero = torch.zeros(1, device=problem.device)

    def launch(q: Tensor, k: Tensor, v: Tensor, o: Tensor, _: Tensor | None, now: Problem) -> None:
        q_scale, kv_scale = scale, 1.0
        if now.fp8_scales is not None:  # it has one scale for both K and V
            of_q, of_k, kv_scale = now.fp8_scales[:3].split(1)
            q_scale = torch.addcdiv(zero, of_q * of_k, kv_scale, value=scale)
        xqa(
            q.to(o.dtype).contiguous().view(shape),
            k,
            v,
            now.block_table,
            keys,
            o.view(shape),
            scratch,
            semaphores,
            k.shape[2],
            batch.page_size,
            sinks=None if now.sinks is None else now.sinks.view(k.shape[2], -1),
            q_scale=q_scale,
            kv_scale=kv_scale,
            q_seq_len=s,
            mask=mask,
        )

    return launch


# All its kernels but fa3 have tensor cores sum the weights, once those are rounded.
flashinfer = backend(partial(attend, "auto"), features=FEATURES, allow=["rounded-sum"])
flashinfer_fa2 = backend(partial(attend, "fa2"), features=FEATURES, allow=["rounded-sum"])
flashinfer_fa3 = backend(partial(attend, "fa3"), features=FEATURES)
flashinfer_persistent = backend(
    partial(attend, "persistent"), features=FEATURES, allow=["rounded-sum"]
)
flashinfer_xqa = backend(partial(attend, "xqa"), features=FEATURES, allow=["rounded-sum"])
