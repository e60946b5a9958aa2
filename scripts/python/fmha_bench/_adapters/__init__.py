"""The backends that `-backend=py:NAME` names. Each is the function NAME of its module."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Adapter:
    module: str
    library: str = "torch"
    requirement: str = "a newer PyTorch"
    needs_gpu: bool = True


ADAPTERS = {
    "ops": Adapter("ops", needs_gpu=False),
    "sdpa": Adapter("sdpa", needs_gpu=False),
    "sdpa_flash": Adapter("sdpa", needs_gpu=False),
    "sdpa_efficient": Adapter("sdpa"),
    "sdpa_cudnn": Adapter("sdpa"),
    "sdpa_math": Adapter("sdpa", needs_gpu=False),
    "flex": Adapter("flex", "triton", "Triton and PyTorch 2.9 or newer"),
    "fa2": Adapter("fa2", "flash_attn", "FlashAttention-2, the package flash-attn"),
    "fa3": Adapter("fa3", "flash_attn_interface", "FlashAttention-3, from flash-attention/hopper"),
    "fa4": Adapter("fa4", "flash_attn.cute", "FlashAttention-4, the package flash-attn-4"),
    **{
        "flashinfer" + kernel: Adapter("flashinfer", "flashinfer", "the package flashinfer-python")
        for kernel in ("", "_fa2", "_fa3", "_persistent", "_xqa")
    },
}
