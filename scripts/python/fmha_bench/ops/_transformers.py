"""The operators as an `attn_implementation` of Transformers.

Transformers describes a mask once for a forward pass, as a composition of functions. Where those
are the usual ones (causal, a sliding window, packed sequences), the layers get that structure, and
nothing of queries times keys is made. Any other mask is the tensor that eager attention would add,
since models with attention of their own do add it. Our layers take its booleans, from `seen`.
"""

from dataclasses import dataclass
from typing import Any, NoReturn

import torch
from torch import Tensor
from transformers import AttentionInterface, AttentionMaskInterface, masking_utils

from .._declaration import Unsupported
from ._flash import flash_attn_func, flash_attn_varlen_func

_NOT_TAKEN = ("output_attentions", "head_mask", "indices", "block_indices", "cache")


def register_as(name: str) -> None:
    AttentionInterface.register(name, _attention)
    AttentionMaskInterface.register(name, _mask)


@dataclass
class _Causal:
    """A bottom-right causal mask, and what else hides keys."""

    shape: tuple[int, ...]  # this and `ndim` let it pass for a finished mask in a nested model
    ndim: int = 4
    left: int = -1
    keys: Tensor | None = None  # batch, keys: false for padding
    documents: Tensor | None = None  # batch, tokens: a number that differs between sequences
    cu_seqlens: Tensor | None = None  # of `documents`, with the batch flattened
    max_seqlen: int = 0

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(
            f'this model asks its mask for {name}, as of a tensor; use attn_implementation="sdpa"'
        )


def _mask(mask_function: Any = masking_utils.causal_mask_function, **given: Any) -> Any:
    padding = given.get("attention_mask")
    if isinstance(padding, _Causal):
        return padding
    causal = _structure_of(mask_function, given)
    if causal is None:
        added = masking_utils.eager_mask(mask_function=mask_function, **given)
        if added is not None:
            added.seen = added == 0
        return added
    # As Transformers does for SDPA, this looks at values once for all layers, where it may.
    can_wait = not torch.compiler.is_compiling() and not _is_capturing()
    if padding is not None:
        keys, first = given["kv_length"], given["kv_offset"]
        keys = masking_utils.prepare_padding_mask(padding, keys, first)[:, first : first + keys]
        causal.keys = None if can_wait and keys.all() else keys
    if causal.documents is not None and can_wait:
        starts = causal.documents.diff(prepend=causal.documents[:, :1] - 1).flatten() != 0
        rows = [*starts.nonzero().flatten().tolist(), len(starts)]
        causal.cu_seqlens = torch.tensor(rows, dtype=torch.int32, device=starts.device)
        causal.max_seqlen = max(end - start for start, end in zip(rows, rows[1:]))
    return causal


def _is_capturing() -> bool:
    return bool(torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing())


def _structure_of(mask_function: Any, given: dict[str, Any]) -> _Causal | None:
    sizes = [given.get(name) for name in ("q_offset", "q_length", "kv_offset", "kv_length")]
    if any(size is None or isinstance(size, Tensor) for size in sizes):
        return None
    if given["q_offset"] + given["q_length"] != given["kv_offset"] + given["kv_length"]:
        return None  # a static cache, with rows still to be filled
    causal = _Causal((given["batch_size"], 1, given["q_length"], given["kv_length"]))
    factors, is_causal = [mask_function], False
    while factors:
        factor = factors.pop()
        if factor is masking_utils.causal_mask_function:
            is_causal = True
        elif factor is masking_utils.bidirectional_mask_function:
            return None  # the compiler cannot read its name
        elif (parts := _argument_of("and_masks", factor)) is not None:
            factors.extend(parts)
        elif (window := _argument_of("sliding_window_overlay", factor)) and causal.left < 0:
            causal.left = window - 1
        elif causal.documents is None and given["q_offset"] == 0:
            causal.documents = _argument_of("packed_sequence_mask_function", factor)
            if causal.documents is None:
                return None
        else:
            return None
    return causal if is_causal else None


def _argument_of(maker: str, function: Any) -> Any:
    """What `masking_utils.maker` was given, if it made this function."""
    if not getattr(function, "__qualname__", "").startswith(maker + ".<locals>."):
        return None
    cells = function.__closure__
    ours = function.__module__ == masking_utils.__name__ and len(cells) == 1
    return cells[0].cell_contents if ours else None


def _attention(
    module: torch.nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | _Causal | None,
    dropout: float = 0.0,
    scaling: float | None = None,
    **given: Any,
) -> tuple[Tensor, None]:
    """Takes batch, heads, seqlen, head_dim, and returns batch, seqlen, heads, head_dim."""
    for name in _NOT_TAKEN:
        if given.get(name) is not None and given[name] is not False:
            raise Unsupported(f'{name} is not taken; use attn_implementation="eager"')
    q, k, v = query.transpose(1, 2), key.transpose(1, 2), value.transpose(1, 2)
    options = _limits(module, attention_mask, given)
    options.update(softmax_scale=scaling, softcap=given.get("softcap") or 0.0, num_splits=0)
    options["deterministic"] = bool(given.get("deterministic"))
    lengths = _lengths(attention_mask, given)
    options |= _extras(attention_mask, given, dropout, packed=lengths is not None)
    if "mask" in options:  # a model may be spread over several GPUs
        options["mask"] = options["mask"].to(q.device)
    if lengths is None:
        return flash_attn_func(q, k, v, **options), None
    starts_q, starts_k, most_q, most_k = lengths
    starts = (starts_q.to(q.device, torch.int32), starts_k.to(q.device, torch.int32))
    packed = (q.flatten(0, 1), k.flatten(0, 1), v.flatten(0, 1), *starts, most_q, most_k)
    o = flash_attn_varlen_func(*packed, **options)
    return o.unflatten(0, q.shape[:2]), None


def _limits(module: torch.nn.Module, mask: Any, given: dict[str, Any]) -> dict[str, Any]:
    if isinstance(mask, _Causal):
        return {"causal": True, "window_size": (mask.left, -1)}
    if mask is not None:
        return {}
    causal = given.get("is_causal")
    reach = (given.get("sliding_window") or 0) - 1
    return {
        "causal": getattr(module, "is_causal", True) if causal is None else causal,
        "window_size": (reach, reach),
    }


def _lengths(mask: Any, given: dict[str, Any]) -> tuple[Any, ...] | None:
    """As `flash_attn_varlen_func` takes them, where the batch is packed."""
    if given.get("cu_seq_lens_q") is not None:
        names = ("cu_seq_lens_q", "cu_seq_lens_k", "max_length_q", "max_length_k")
        starts_q, starts_k, *bounds = (given.get(name) for name in names)
        # Some models leave these on the GPU. Without them the tensors' extents are the bounds.
        bounds = [None if isinstance(bound, Tensor) else bound for bound in bounds]
        return starts_q, starts_q if starts_k is None else starts_k, *bounds
    if isinstance(mask, _Causal) and mask.cu_seqlens is not None:
        return mask.cu_seqlens, mask.cu_seqlens, mask.max_seqlen, mask.max_seqlen
    return None


def _extras(mask: Any, given: dict[str, Any], dropout: float, packed: bool) -> dict[str, Any]:
    seen, bias = None, given.get("position_bias")
    if isinstance(mask, _Causal):
        if mask.keys is not None:
            seen = mask.keys[:, None, None, :]
        if mask.documents is not None and not packed:
            together = mask.documents[:, None, :, None] == mask.documents[:, None, None, :]
            seen = together if seen is None else together & seen
    else:
        seen = getattr(mask, "seen", mask)
        if seen is not None and seen.is_floating_point():
            seen, bias = None, seen if bias is None else bias + seen
    if packed and (seen is not None or bias is not None):
        raise Unsupported("cu_seq_lens_q goes with no padding, mask or position_bias")
    extras = {"mask": seen, "bias": bias, "sinks": given.get("s_aux"), "dropout_p": dropout or None}
    return {name: value for name, value in extras.items() if value is not None}
