"""Makes the operators known to Transformers, and to PyTorch's own SDPA."""

import importlib.util
import warnings
from typing import Any

import torch
from torch import Tensor

from .._declaration import Unsupported
from ._attend import draw_drop_state
from ._call import Options
from ._operators import backward, forward
from ._sdpa import sdpa_options

NAME = "fmha_bench"


def register(sdpa: bool = False) -> None:
    """Offers "fmha_bench" to Transformers, where that is installed, as an `attn_implementation`,
    and to `torch.nn.attention.activate_flash_attention_impl`, where PyTorch has that.

    With `sdpa` it is also activated. Then PyTorch's own `scaled_dot_product_attention` runs these
    kernels in place of FlashAttention-2's, and leaves cuDNN's out, which it would prefer.
    `torch.nn.attention.restore_flash_attention_impl()` undoes that.
    """
    if importlib.util.find_spec("transformers") is not None:
        from ._transformers import register_as

        register_as(NAME)
    if hasattr(torch.nn.attention, "register_flash_attention_impl"):
        torch.nn.attention.register_flash_attention_impl(NAME, register_fn=_Override)
        if sdpa:
            torch.nn.attention.activate_flash_attention_impl(NAME)
    elif sdpa:
        raise Unsupported(
            f"sdpa=True needs a hook that PyTorch {torch.__version__} lacks; upgrade it, or call "
            "fmha_bench.ops.scaled_dot_product_attention"
        )


class _Override:
    def __init__(self) -> None:
        self.library = torch.library.Library("aten", "IMPL")
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
            for device in ("CUDA", "CPU"):
                name = "_scaled_dot_product_flash_attention"
                self.library.impl(name, _flash_forward, device)
                self.library.impl(name + "_backward", _flash_backward, device)
        self.had_cudnn = torch.backends.cuda.cudnn_sdp_enabled()
        torch.backends.cuda.enable_cudnn_sdp(False)

    def remove(self) -> None:
        self.library._destroy()
        torch.backends.cuda.enable_cudnn_sdp(self.had_cudnn)


def _options(dropout_p: float, is_causal: bool, scale: float | None) -> Options:
    """Unlike SDPA itself, this operator aligns its mask bottom-right."""
    return sdpa_options(dropout_p, is_causal, scale, top_left=False)


def _flash_forward(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    return_debug_mask: bool = False,
    *,
    scale: float | None = None,
) -> tuple[Any, ...]:
    if return_debug_mask:
        raise Unsupported("return_debug_mask is not taken")
    tensors = {"q": query, "k": key, "v": value}
    if dropout_p:
        tensors["drop_state"] = draw_drop_state(query.device)
        state = tensors["drop_state"].view(torch.uint64)
    else:
        state = query.new_empty(2, dtype=torch.uint64)
    with torch.no_grad():  # the operator has its own formula, which calls the function below
        o, lse = forward(tensors, _options(dropout_p, is_causal, scale), wants_lse=True)
    unused, no_mask = state.new_empty(()), query.new_empty(0)
    return o, lse, None, None, query.shape[2], key.shape[2], state, unused, no_mask


def _flash_backward(
    d_o: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    o: Tensor,
    lse: Tensor,
    cum_seq_q: None,
    cum_seq_k: None,
    max_q: int,
    max_k: int,
    dropout_p: float,
    is_causal: bool,
    state: Tensor,
    unused: Tensor,
    *,
    scale: float | None = None,
) -> tuple[Tensor, ...]:
    tensors = {"q": query, "k": key, "v": value, "o": o, "lse": lse, "d_o": d_o}
    if dropout_p:
        tensors["drop_state"] = state.view(torch.int64)
    return tuple(backward(tensors, _options(dropout_p, is_causal, scale), False, False))
