"""PyTorch's `scaled_dot_product_attention`."""

from __future__ import annotations

from typing import TYPE_CHECKING

import torch
from torch import Tensor

from ._attend import Extras, add_extras, attend
from ._call import Options, Tensors

if TYPE_CHECKING:
    from typing_extensions import Unpack


def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
    **extras: Unpack[Extras],
) -> Tensor:
    """Attention on (..., heads, seqlen, head_dim) tensors, with `is_causal` aligned top-left.

    A boolean `attn_mask` is true where a key is seen, and a float one is added to the scores in the
    query's dtype. A row that sees no key gives zeros. It also takes the keywords of `Extras`.
    """
    tensors, options, batch = sdpa_call(
        query, key, value, attn_mask, dropout_p, is_causal, scale, enable_gqa
    )
    if extras:
        for name in ("mask", "bias"):
            if name in tensors and extras.get(name) is not None:
                raise ValueError(f"attn_mask and {name} are both a {name}; give only one")
        options = add_extras(tensors, options, extras)
    o = attend(tensors, options)[0]
    return o if batch is None else o.reshape(*batch, *o.shape[-2:])


def sdpa_call(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> tuple[Tensors, Options, tuple[int, ...] | None]:
    """And the output's leading axes, unless they are the query's batch and heads."""
    batch = None
    q_shape, k_shape = query.shape, key.shape
    if not (len(q_shape) == len(k_shape) == value.ndim == 4 and q_shape[0] == k_shape[0]):
        batch, (query, key, value, attn_mask) = _with_one_batch_axis(query, key, value, attn_mask)
        q_shape, k_shape = query.shape, key.shape
    if not enable_gqa and k_shape[1] != q_shape[1] and k_shape[1] != 1:
        raise ValueError(f"key has {k_shape[1]} heads and query {q_shape[1]}; set enable_gqa=True")
    tensors = {"q": query, "k": key, "v": value}
    top_left, pattern = True, "none"
    if attn_mask is None:
        pass
    elif _is_causal_bias(attn_mask):
        is_causal, top_left = True, attn_mask.variant.name == "UPPER_LEFT"
    else:
        if attn_mask.ndim < 4:
            attn_mask = attn_mask[(None,) * (4 - attn_mask.ndim)]
        if attn_mask.shape[-1] == 1:
            attn_mask = attn_mask.expand(*attn_mask.shape[:-1], k_shape[2])
        if attn_mask.dtype == torch.bool:
            tensors["mask"], pattern = attn_mask, "elements"
        else:
            tensors["bias"] = attn_mask
    return tensors, sdpa_options(dropout_p, is_causal, scale, top_left, pattern), batch


def sdpa_options(
    dropout_p: float, is_causal: bool, scale: float | None, top_left: bool, pattern: str = "none"
) -> Options:
    right = 0 if is_causal else -1
    return Options(
        scale, -1, right, top_left=top_left, heads_first=True, dropout_p=dropout_p, pattern=pattern
    )


def _is_causal_bias(mask: Tensor) -> bool:
    """Importing torch.nn.attention.bias would bring in the compiler."""
    return type(mask).__name__ == "CausalBias"


def _with_one_batch_axis(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None
) -> tuple[tuple[int, ...], list[Tensor]]:
    operands = {"query": query, "key": key, "value": value}
    shapes = {name: tuple(tensor.shape) for name, tensor in operands.items()}
    if min(map(len, shapes.values())) < 2:
        raise ValueError(f"the shapes are {shapes}; each needs a seqlen and a head_dim")
    try:
        outer = tuple(torch.broadcast_shapes(*(shape[:-3] for shape in shapes.values())))
    except RuntimeError:
        raise ValueError(f"the shapes are {shapes}; their batch axes must broadcast") from None

    def flattened(tensor: Tensor) -> Tensor:
        inner = (1, 1, 1, *tensor.shape)[-3:]
        return tensor.expand(1, *outer, *inner).flatten(0, len(outer))

    heads = (1, *query.shape)[-3:-2] if max(map(len, shapes.values())) > 2 else ()
    if mask is not None and not _is_causal_bias(mask) and mask.ndim > 3:
        mask = flattened(mask)
    return (*outer, *heads), [*map(flattened, operands.values()), mask]
