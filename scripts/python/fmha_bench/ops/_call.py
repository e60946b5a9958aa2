"""One call of attention, in the form that all the public functions come down to."""

from collections.abc import Container
from typing import Any, NamedTuple, TypeAlias

import torch
from torch import Tensor

Tensors: TypeAlias = dict[str, Tensor]
"""Those that a call has, by the names below. Backward adds `o`, `lse` and `d_o`."""

GRADIENTS = {"q": "dq", "k": "dk", "v": "dv", "bias": "dbias", "sinks": "dsinks"}
LENGTHS = ("cu_seqlens_q", "cu_seqlens_k", "seqused_q", "seqused_k", "cache_seqlens")
DESCALES = ("q_descale", "k_descale", "v_descale")
OF_CACHES = (
    "cache_seqlens",
    "cache_batch_idx",
    "cache_leftpad",
    "page_table",
    "k_new",
    "v_new",
    "cu_seqlens_k_new",
    "rotary_cos",
    "rotary_sin",
    "rotary_seqlens",
)
_OF_SCORES = ("alibi_slopes", "mask", "indices", "drop_state")
INPUTS = (*GRADIENTS, *_OF_SCORES, *LENGTHS[:-1], *DESCALES, *OF_CACHES)
WIDEST = 256  # head dim of the kernels that are not made for latent attention
_PAIRS = (("k", "v"), ("k_new", "v_new"), ("k_descale", "v_descale"))
FP8 = (torch.float8_e4m3fn, torch.float8_e5m2)


class Options(NamedTuple):
    softmax_scale: float | None = None
    window_left: int = -1
    window_right: int = -1
    attention_chunk: int = 0
    softcap: float = 0.0
    num_splits: int = 0
    sm_margin: int = 0
    deterministic: bool = False
    max_seqlen_q: int = 0  # 0 is as many as the tensor has
    max_seqlen_k: int = 0
    rotary_interleaved: bool = True
    top_left: bool = False  # the window's alignment
    heads_first: bool = False  # tensors of four axes are b, h, s, d, and not b, s, h, d
    dropout_p: float = 0.0
    sink_keys: int = 0
    pattern: str = "none"
    pattern_a: int = 0
    pattern_b: int = 0
    batch_invariant: bool = False


class Layout(NamedTuple):
    """All of a tensor but its values. Sizes are symbols while PyTorch compiles."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype
    device: torch.device

    def as_bhsd(self, heads_first: bool) -> "Layout":
        """Packed rows become one batch entry."""
        if len(self.shape) == 3:
            (s, h, d), (row, head, column) = self.shape, self.strides
            return Layout((1, h, s, d), (s * row, head, row, column), self.dtype, self.device)
        if heads_first:
            return self
        (b, s, h, d), (batch, row, head, column) = self.shape, self.strides
        return Layout((b, h, s, d), (batch, head, row, column), self.dtype, self.device)


Layouts: TypeAlias = dict[str, Layout]
Signature: TypeAlias = tuple[Any, ...]


def signature_of(tensors: Tensors) -> Signature:
    """What `layouts_in` needs. Every call makes and hashes one, so it is a flat tuple."""
    parts: list[Any] = []
    for name, tensor in tensors.items():
        parts += name, tensor.shape, tensor.stride(), tensor.dtype, tensor.device
    return tuple(parts)


def layouts_in(signature: Signature) -> Layouts:
    groups = (signature[first : first + 5] for first in range(0, len(signature), 5))
    return {name: Layout(tuple(shape), *rest) for name, shape, *rest in groups}


def present(**tensors: Tensor | None) -> Tensors:
    return {name: tensor for name, tensor in tensors.items() if tensor is not None}


def has_cache(names: Container[str]) -> bool:
    return any(name in names for name in OF_CACHES)


def may_have_v_in_k(inputs: Layouts) -> bool:
    """Only wide heads have forward kernels that gain by it."""
    if "d_o" in inputs or inputs["k"].shape[-1] < max(WIDEST + 1, inputs["v"].shape[-1]):
        return False
    strides = {name: layout.strides for name, layout in inputs.items()}
    return all(strides.get(k) == strides.get(v) for k, v in _PAIRS)


def starts_alike(tensors: Tensors) -> bool:
    return all(tensors[k].data_ptr() == tensors[v].data_ptr() for k, v in _PAIRS if k in tensors)


def has_v_in_k(tensors: Tensors) -> bool:
    if tensors["k"].shape[-1] <= WIDEST:  # spares most calls their layouts
        return False
    return may_have_v_in_k(layouts_in(signature_of(tensors))) and starts_alike(tensors)


def wide_dtype(dtype: torch.dtype) -> torch.dtype:
    """Of the output, a bias and RoPE's tables."""
    return torch.bfloat16 if dtype in FP8 else dtype


def output_layout(name: str, inputs: Layouts, heads_first: bool) -> Layout:
    q, v = inputs["q"], inputs["v"]
    b, h, s, _ = q.as_bhsd(heads_first).shape
    rows = (h, s) if len(q.shape) == 3 else (b, h, s)
    wide = wide_dtype(q.dtype)
    if name == "o":  # FlashAttention's is contiguous, and SDPA's follows the query
        return _dense((*q.shape[:-1], v.shape[-1]), wide, q.device, q if heads_first else None)
    if name == "lse":
        return _dense(rows, torch.float32, q.device)
    if name == "dbias":
        return _dense((*rows, inputs["bias"].shape[-1]), wide, q.device)
    source = inputs[name.removeprefix("d")]
    return _dense(source.shape, source.dtype, q.device, source)


def _dense(
    shape: tuple[int, ...], dtype: torch.dtype, device: torch.device, like: Layout | None = None
) -> Layout:
    """The last axis is innermost, and the others lie in the order that they have in `like`."""
    outer = list(reversed(range(len(shape) - 1)))
    if like is not None:
        outer.sort(key=like.strides.__getitem__)
    strides, step = [0] * len(shape), 1
    for axis in (len(shape) - 1, *outer):
        strides[axis] = step
        step = step * torch.sym_max(shape[axis], 1)
    return Layout(shape, tuple(strides), dtype, device)
