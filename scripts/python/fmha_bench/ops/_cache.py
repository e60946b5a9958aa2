"""From FlashAttention-3's conventions for a KV cache to those of the C interface."""

import math
from functools import lru_cache

import torch
from torch import Tensor

from .._declaration import Unsupported
from ._call import FP8, Options, Signature, Tensors, has_v_in_k, layouts_in, signature_of
from ._checks import Sizes, check

NEED_WORK = frozenset(("k_new", "cache_leftpad", "rotary_seqlens"))


def converted(tensors: Tensors, options: Options) -> Tensors:
    """Then `cache_seqlens` counts the new keys too, and every sequence's keys start at row 0."""
    sizes = _checked(signature_of(tensors), options)
    tensors = dict(tensors)
    leftpad = tensors.pop("cache_leftpad", None)
    positions = tensors.pop("rotary_seqlens", None)
    if "rotary_cos" in tensors and (leftpad is not None or positions is not None):
        _rotate_first(
            tensors, options, tensors["cache_seqlens"] if positions is None else positions
        )
    if "k_new" in tensors:
        starts = tensors.get("cu_seqlens_k_new")
        added = tensors["k_new"].shape[1] if starts is None else starts.diff()
        tensors["cache_seqlens"] = tensors["cache_seqlens"] + added
    if leftpad is not None:
        _skip_keys(tensors, sizes, leftpad)
    return tensors


@lru_cache(maxsize=1024)
def _checked(signature: Signature, options: Options) -> Sizes:
    return check(layouts_in(signature), options)


def _skip_keys(tensors: Tensors, sizes: Sizes, leftpad: Tensor) -> None:
    """Views the cache as pages of one row, under a table that starts after the padding."""
    rows, device = tensors["k"].shape[1], leftpad.device
    tensors["k"], steps = _as_single_rows(tensors["k"])
    tensors["v"], steps_of_v = _as_single_rows(tensors["v"])
    if steps != steps_of_v:
        raise Unsupported("cache_leftpad needs k_cache and v_cache in the same order of axes")
    keys = (torch.arange(sizes.s_k, device=device) + leftpad[:, None]).clamp(0, sizes.s_k - 1)
    slots = tensors.pop("cache_batch_idx", torch.arange(sizes.sequences, device=device))[:, None]
    entries = tensors["page_table"][slots, keys // rows] if "page_table" in tensors else slots
    tensors["page_table"] = (entries * steps[0] + keys % rows * steps[1]).int()
    tensors["cache_seqlens"] = tensors.get("cache_seqlens", sizes.s_k) - leftpad


def _as_single_rows(cache: Tensor) -> tuple[Tensor, list[int]]:
    """And how many of its pages lie between the cache's entries, and between their rows."""
    strides = [cache.stride(axis) if cache.shape[axis] > 1 else 0 for axis in (0, 1)]
    unit = math.gcd(*strides) or cache.shape[3]
    steps = [stride // unit for stride in strides]
    pages = 1 + sum(step * (size - 1) for step, size in zip(steps, cache.shape))
    return cache.as_strided((pages, 1, *cache.shape[2:]), (unit, unit, *cache.stride()[2:])), steps


def _rotate_first(tensors: Tensors, options: Options, first_positions: Tensor) -> None:
    """The kernels' RoPE knows no position but a key's own place in its sequence."""
    cos, sin = tensors.pop("rotary_cos"), tensors.pop("rotary_sin")
    v_in_k = has_v_in_k(tensors)
    has_mask = (
        max(options.window_left, options.window_right) >= 0
        or options.attention_chunk > 0
        or options.pattern != "none"
    )
    for name, starts, step in (
        ("q", "cu_seqlens_q", has_mask),
        ("k_new", "cu_seqlens_k_new", True),
    ):
        sequence, row = _places(tensors[name], tensors.get(starts))
        at = (first_positions[sequence] + row * step).clamp(0, len(cos) - 1)[..., None]
        tensors[name] = _rotated(tensors[name], cos[at], sin[at], options.rotary_interleaved)
    if v_in_k:
        tensors["v_new"] = tensors["k_new"][..., : tensors["v_new"].shape[-1]]


def _places(tensor: Tensor, starts: Tensor | None) -> tuple[Tensor, Tensor]:
    """Of each token: its sequence, and its row in that."""
    outer = torch.arange(len(tensor), device=tensor.device)
    if starts is None:
        return outer[:, None], torch.arange(tensor.shape[1], device=tensor.device)
    sequence = torch.searchsorted(starts[1:-1].contiguous(), outer, right=True)
    return sequence, outer - starts[sequence]


def _rotated(tensor: Tensor, cos: Tensor, sin: Tensor, interleaved: bool) -> Tensor:
    pairs = cos.shape[-1]
    wide = tensor.float()
    turned = wide[..., : 2 * pairs]
    x, y = (turned[..., ::2], turned[..., 1::2]) if interleaved else turned.split(pairs, -1)
    new_x, new_y = x * cos - y * sin, y * cos + x * sin
    x.copy_(new_x)
    y.copy_(new_y)
    if tensor.dtype in FP8:
        wide.clamp_(torch.finfo(tensor.dtype).min, torch.finfo(tensor.dtype).max)
    return wide.to(tensor.dtype)
