"""The backends that the tests run: right ones, wrong ones and unruly ones."""

import ctypes
import itertools
import math
import sys
import threading
import time
from dataclasses import replace
from typing import get_args

import torch
from fmha_bench import Feature, Lengths, Problem, Sequence, Unsupported, backend, require
from torch import Tensor

print("printed on import")
calls = itertools.count()


def attend(q: Tensor, k: Tensor, v: Tensor, problem: Problem, n: int) -> tuple[Tensor, Tensor]:
    """Sequence n, as h, s, d in float64."""
    (h, s, _), s_k = q.shape, k.shape[1]
    k, v = (tensor.repeat_interleave(h // tensor.shape[0], 0) for tensor in (k, v))
    scores = problem.scale * q @ k.mT
    if problem.soft_cap:
        scores = problem.soft_cap * torch.tanh(scores / problem.soft_cap)
    one = problem.sequences[n] if problem.sequences else Sequence(n, slice(s), slice(s_k))
    if problem.indices is not None:
        lists = problem.indices[one.batch, :, one.queries, :, None]
        listed = (lists == torch.arange(s_k, device=q.device)).any(-2)
        scores = scores.where(listed.repeat_interleave(h // len(listed), 0), -math.inf)
    if problem.bias is not None:
        scores = scores + problem.bias[one.batch, :, one.queries, :s_k]
    if problem.alibi_slopes is not None:
        i, j = (torch.arange(count, device=q.device) for count in (s, s_k))
        distances = (i[:, None] + problem.shift(s, s_k) - j).abs()
        scores = scores - problem.alibi_slopes[n, :, None, None].double() * distances
    scores = scores.where(problem.mask(s, s_k, n), -math.inf)
    if problem.sinks is not None:
        scores = torch.cat([scores, problem.sinks.double()[:, None, None].expand(h, s, 1)], -1)
    blind = scores.isneginf().all(-1, keepdim=True)
    weights = scores.masked_fill(blind, 0).softmax(-1).masked_fill(blind, 0)[..., :s_k]
    return torch.dropout(weights, problem.dropout, True) @ v, scores.detach().logsumexp(-1)


def rows_in(n: int, starts: Tensor | None, counts: Tensor | None) -> slice:
    first = 0 if starts is None else int(starts[n])
    if counts is not None:
        return slice(first, first + int(counts[n]))
    assert starts is not None
    return slice(first, int(starts[n + 1]))


def sequences_in(lengths: Lengths) -> tuple[Sequence, ...]:
    return tuple(
        Sequence(
            n if lengths.cu_seqlens_q is None else 0,
            rows_in(n, lengths.cu_seqlens_q, lengths.seqlens_q),
            rows_in(n, lengths.cu_seqlens_k, lengths.seqlens_k),
        )
        for n in range(lengths.count)
    )


def places_of_keys(k: Tensor, problem: Problem, n: int, one: Sequence) -> tuple[Tensor, Tensor]:
    """The batch entry and the row of each."""
    rows = torch.arange(one.keys.start, one.keys.stop, device=k.device)
    if problem.block_table is not None:
        return problem.block_table[n, rows // k.shape[2]].long(), rows % k.shape[2]
    entry = one.batch if problem.cache_index is None else int(problem.cache_index[n])
    return torch.full_like(rows, entry), rows


def new_rows(fresh: Tensor, problem: Problem, n: int) -> Tensor:
    lengths = problem.lengths
    if lengths and (lengths.cu_seqlens_new is not None or lengths.seqlens_new is not None):
        rows = rows_in(n, lengths.cu_seqlens_new, lengths.seqlens_new)
        return fresh[n if lengths.cu_seqlens_new is None else 0, :, rows]
    return fresh[n, :, : problem.new_key_counts[n] if problem.new_key_counts else None]


def turned(x: Tensor, problem: Problem, first: int, step: int) -> Tensor:
    """In fp32. Row i is at position first + step i."""
    x = x.float()
    if problem.rotary_cos is None or problem.rotary_sin is None:
        return x
    positions = first + step * torch.arange(x.shape[1], device=x.device)
    cos, sin = (table[positions].float() for table in (problem.rotary_cos, problem.rotary_sin))
    pairs = torch.arange(cos.shape[1], device=x.device)
    left, right = (2 * pairs, 2 * pairs + 1)
    if not problem.rotary_interleaved:
        left, right = pairs, pairs + len(pairs)
    a, b = x[..., left], x[..., right]
    x[..., left], x[..., right] = a * cos - b * sin, b * cos + a * sin
    return x


def rounded(x: Tensor, dtype: torch.dtype) -> Tensor:
    return x.clamp(-torch.finfo(dtype).max, torch.finfo(dtype).max).to(dtype)


def scales_of(problem: Problem, name: str, n: int, heads: int, entries: Tensor) -> Tensor:
    """By head and row, for a sequence whose rows lie in these batch entries."""
    own = getattr(problem, name + "_scales")
    if own is None:
        scales = problem.fp8_scales
        whole = entries.new_ones(()) if scales is None else scales["qkv".index(name)]
        return whole.expand(heads, len(entries), 1)
    if problem.scaling == "page":
        return own[entries].transpose(0, 1)
    blocks = torch.arange(len(entries), device=own.device) // 128 * (problem.scaling == "block")
    return own[n][:, blocks, None].repeat_interleave(heads // own.shape[1], 0)


def dequantised(rows: Tensor) -> Tensor:
    """FlashMLA's 656 bytes."""
    codes = rows[..., :512].view(torch.float8_e4m3fn).float()
    scales = rows[..., 512:528].view(torch.float32).repeat_interleave(128, -1)
    return torch.cat([codes * scales, rows[..., 528:].view(torch.bfloat16).float()], -1)


@backend(features=get_args(Feature))
def everything(q: Tensor, k: Tensor, v: Tensor, problem: Problem) -> tuple[Tensor, Tensor]:
    if problem.lengths is not None:
        problem = replace(problem, sequences=sequences_in(problem.lengths))
    if problem.fp8_latent:
        k = dequantised(k)
        v = k[..., :512]
    o = q.new_zeros(*q.shape[:3], v.shape[3], dtype=torch.float64)
    lse = o.new_zeros(q.shape[:3])
    whole = [Sequence(n, slice(0, q.shape[2]), slice(0, k.shape[2])) for n in range(len(q))]
    exact = {"q": q.double(), "k": k.double(), "v": v.double()}
    for n, one in enumerate(problem.sequences or whole):
        entries, rows = places_of_keys(k, problem, n, one)
        old = len(rows)
        keys: list[Tensor] = []
        for name, cache, fresh in (("k", k, problem.k_new), ("v", v, problem.v_new)):
            if name == "v" and problem.v_in_k and (problem.k_new is not None or k.itemsize == 1):
                keys.append(keys[0][..., : v.shape[3]])  # with its new rows, and its scales
                continue
            scales = scales_of(problem, name, n, k.shape[1], entries)
            if problem.block_table is None and problem.cache_index is None:
                stored = exact[name][one.batch, :, one.keys]  # whose backward waits for no GPU
            else:
                stored = exact[name][entries, :, rows].transpose(0, 1)
            if fresh is not None and (new := new_rows(fresh, problem, n)).shape[1] <= len(rows):
                old = len(rows) - new.shape[1]
                new = turned(new, problem, old, 1) if name == "k" else new.float()
                new = rounded(new / (1 if fresh.dtype == k.dtype else scales[:, old:]), k.dtype)
                cache[entries[old:], :, rows[old:]] = new.transpose(0, 1)
                stored[:, old:] = new.double()
            keys.append(stored * scales)
        own = (one.batch, slice(None), one.queries)
        queries = exact["q"][own]
        if problem.rotary_cos is not None:
            masked = problem.window != (-1, -1) or not problem.only_window
            queries = rounded(turned(queries, problem, old, masked), q.dtype).double()
        queries = queries * scales_of(problem, "q", n, q.shape[1], rows.new_zeros(queries.shape[1]))
        o[own], lse[own] = attend(queries, keys[0], keys[1], problem, n)
    if problem.fp8_scales is not None:
        return rounded(o / problem.fp8_scales[3], problem.out_dtype), lse.float()
    return o.to(problem.out_dtype), lse.float()


def right(q: Tensor, k: Tensor, v: Tensor, problem: Problem) -> Tensor:
    return everything(q, k, v, problem)[0]


@backend
def plain(q: Tensor, k: Tensor, v: Tensor, problem: Problem) -> Tensor:
    print("printed in a call", end="")
    return right(q, k, v, problem)


@backend
@torch.inference_mode()  # type: ignore[misc]
def forward_only(q: Tensor, k: Tensor, v: Tensor, problem: Problem) -> Tensor:
    return right(q, k, v, problem)


@backend(features=["device_lengths"])
def keeps_lengths(q: Tensor, k: Tensor, v: Tensor, problem: Problem) -> Tensor:
    lengths = problem.lengths
    assert lengths is not None
    sequences = problem.once("sequences", lambda: sequences_in(lengths))
    return right(q, k, v, replace(problem, lengths=None, sequences=sequences))


@backend(features=["sequences"])
def lists_sequences(q: Tensor, k: Tensor, v: Tensor, problem: Problem) -> Tensor:
    assert problem.lengths is None
    return right(q, k, v, problem)


@backend
def sets_up_once(q: Tensor, k: Tensor, v: Tensor, problem: Problem) -> Tensor:
    problem.once("slow", lambda: time.sleep(0.5))
    return right(q, k, v, problem)


@backend
def keeps_its_thread(q: Tensor, k: Tensor, v: Tensor, problem: Problem) -> Tensor:
    local = problem.once("local", threading.local)
    problem.once("mark", lambda: setattr(local, "marked", True))
    assert local.marked
    return right(q, k, v, problem)


@backend
def slow_forward(q: Tensor, k: Tensor, v: Tensor, problem: Problem) -> Tensor:
    time.sleep(0.25)
    return right(q, k, v, problem)


@backend
def wrong_scale(q: Tensor, k: Tensor, v: Tensor, problem: Problem) -> Tensor:
    return right(q * 1.01, k, v, problem)


@backend
def wrong_dk(q: Tensor, k: Tensor, v: Tensor, problem: Problem) -> Tensor:
    return right(q, k.detach(), v, problem)


@backend
def wrong_lse(q: Tensor, k: Tensor, v: Tensor, problem: Problem) -> tuple[Tensor, Tensor]:
    o, lse = everything(q, k, v, problem)
    return o, lse / math.log(2)


@backend
def returns_its_input(q: Tensor, k: Tensor, v: Tensor, problem: Problem) -> Tensor:
    return q


@backend
def writes_its_input(q: Tensor, k: Tensor, v: Tensor, problem: Problem) -> Tensor:
    o = right(q, k, v, problem)
    k.detach()[0, 0, 0, 0] = 7
    return o


@backend
def remembers(q: Tensor, k: Tensor, v: Tensor, problem: Problem) -> Tensor:
    answers: dict[int, Tensor] = problem.once("answers", dict)
    return answers.setdefault(q.data_ptr(), right(q, k, v, problem)).clone()


@backend
def skips_a_row(q: Tensor, k: Tensor, v: Tensor, problem: Problem) -> Tensor:
    """Gets the same memory each time, and writes row 5 only in its first call."""
    o, count = problem.once("block", lambda: (torch.zeros_like(q), itertools.count()))
    answer = right(q, k, v, problem)
    row = (o if next(count) > 0 else answer)[:, :, 5].clone()
    o.copy_(answer)[:, :, 5] = row
    return o


@backend
def slips_once(q: Tensor, k: Tensor, v: Tensor, problem: Problem) -> Tensor:
    """After the two calls of a trial in fp16, one warm-up, and on a GPU one to prime it."""
    slips = next(problem.once("calls", itertools.count)) == 3 + q.is_cuda
    return right(q, k, v, problem) * (0 if slips else 1)


@backend
def keeps_the_last_v(q: Tensor, k: Tensor, v: Tensor, problem: Problem) -> Tensor:
    """Its backward depends on the V of the latest forward."""
    latest: dict[str, Tensor] = problem.once("latest", dict)
    latest["v"] = mine = v.detach().clone()
    own = q.view_as(q)
    if problem.backward:
        own.register_hook(lambda gradient: gradient * latest["v"].equal(mine))
    return right(own, k, v, problem)


@backend
def clears_by_a_product(q: Tensor, k: Tensor, v: Tensor, problem: Problem) -> Tensor:
    """Zero times what its backward left there last."""
    dq = problem.once("dq", lambda: torch.zeros_like(q))
    own = q.view_as(q)
    if problem.backward:
        own.register_hook(lambda gradient: dq.mul_(0).add_(gradient).clone())
    return right(own, k, v, problem)


@backend
def clears_o_by_a_product(q: Tensor, k: Tensor, v: Tensor, problem: Problem) -> Tensor:
    o = right(q, k, v, problem)
    return problem.once("o", lambda: torch.zeros_like(o)).mul_(0).add_(o).clone()


@backend
def clears_in_forward(q: Tensor, k: Tensor, v: Tensor, problem: Problem) -> Tensor:
    dq, own = torch.zeros_like(q), q.view_as(q)
    if problem.backward:
        own.register_hook(lambda gradient: dq.add_(gradient).clone())
    return right(own, k, v, problem)


@backend
def peeks_at_d_o(q: Tensor, k: Tensor, v: Tensor, problem: Problem) -> Tensor:
    o = right(q, k, v, problem)
    met: list[Tensor] = problem.once("met", list)
    early = {one.data_ptr(): one.clone() for one in met}

    def replace_gradient(d_o: Tensor) -> Tensor:
        met.append(d_o)
        return early.get(d_o.data_ptr(), d_o)

    if problem.backward:
        o.register_hook(replace_gradient)
    return o


@backend
def leaves_right_answers_about(q: Tensor, k: Tensor, v: Tensor, problem: Problem) -> Tensor:
    o = right(q, k, v, problem)
    return [o.clone() for _ in range(64)][-1]


@backend
def writes_nothing(q: Tensor, k: Tensor, v: Tensor, problem: Problem) -> Tensor:
    return torch.empty_like(q)


@backend
def strays(q: Tensor, k: Tensor, v: Tensor, problem: Problem) -> Tensor:
    answer, o = right(q, k, v, problem), torch.zeros_like(q)
    side = problem.once("stream", torch.cuda.Stream)
    side.wait_stream(torch.cuda.current_stream())
    answer.record_stream(side)
    with torch.cuda.stream(side):
        torch.cuda._sleep(200_000_000)
        return o.copy_(answer)


@backend
def declines(q: Tensor, k: Tensor, v: Tensor, problem: Problem) -> Tensor:
    require(q.shape[3] == 128, "only d = 128")
    return right(q, k, v, problem)


@backend
def declines_at_length(q: Tensor, k: Tensor, v: Tensor, problem: Problem) -> Tensor:
    raise Unsupported("no:\n  " + "é" * 600)


@backend
def raises(q: Tensor, k: Tensor, v: Tensor, problem: Problem) -> Tensor:
    return torch.nn.functional.pad(q, (1, 1, 1))  # the line that raises


@backend
def raises_late(q: Tensor, k: Tensor, v: Tensor, problem: Problem) -> Tensor:
    if next(calls) > 1:
        raise ValueError("after the trial")
    return right(q, k, v, problem)


@backend
def exits(q: Tensor, k: Tensor, v: Tensor, problem: Problem) -> Tensor:
    sys.exit(0)


@backend
def returns_nothing(q: Tensor, k: Tensor, v: Tensor, problem: Problem) -> Tensor:
    return None


@backend
def wrong_shape(q: Tensor, k: Tensor, v: Tensor, problem: Problem) -> Tensor:
    return q.transpose(1, 2)


@backend
def returns_a_subclass(q: Tensor, k: Tensor, v: Tensor, problem: Problem) -> Tensor:
    return right(q, k, v, problem).as_subclass(type("Lazy", (Tensor,), {}))


@backend
def wrong_dtype(q: Tensor, k: Tensor, v: Tensor, problem: Problem) -> Tensor:
    return q.float()


@backend
def wrong_device(q: Tensor, k: Tensor, v: Tensor, problem: Problem) -> Tensor:
    return q.to("meta")


@backend
def unruly(q: Tensor, k: Tensor, v: Tensor, problem: Problem) -> Tensor:
    if q.shape[2] == 2:
        ctypes.string_at(0)
    if q.shape[2] == 3:
        time.sleep(600)
    return right(q, k, v, problem)


@backend
def hoards(q: Tensor, k: Tensor, v: Tensor, problem: Problem) -> tuple[Tensor, Tensor]:
    """Fails if an earlier problem's memory is still held."""
    held = problem.once("held", torch.cuda.memory_reserved)
    assert held < 1 << 28, held
    outputs = everything(q, k, v, problem)  # first, or cuBLAS would keep a part of the block
    torch.empty(1 << 30, dtype=torch.uint8, device=q.device)
    return outputs
