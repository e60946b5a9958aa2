"""The project's kernels as PyTorch operators, with FlashAttention-3's and SDPA's arguments."""

from .._declaration import Unsupported
from ._flash import (
    flash_attn_combine,
    flash_attn_func,
    flash_attn_qkvpacked_func,
    flash_attn_varlen_func,
    flash_attn_with_kvcache,
    get_scheduler_metadata,
)
from ._hooks import register
from ._recording import record
from ._sdpa import scaled_dot_product_attention

__all__ = [
    "Unsupported",
    "flash_attn_combine",
    "flash_attn_func",
    "flash_attn_qkvpacked_func",
    "flash_attn_varlen_func",
    "flash_attn_with_kvcache",
    "get_scheduler_metadata",
    "record",
    "register",
    "scaled_dot_product_attention",
]
