"""What a function is told besides q, k and v."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeVar, cast

if TYPE_CHECKING:
    import torch
    from torch import Tensor

T = TypeVar("T")


@dataclass(frozen=True)
class Sequence:
    """`q[batch, :, queries]` attends to `k[batch, :, keys]`. Either slice may be empty."""

    batch: int
    queries: slice
    keys: slice


@dataclass(frozen=True, eq=False, kw_only=True)
class Lengths:
    """The sequences in int32 tensors, whose values may change from one call to the next.

    Sequence n starts at row `cu_seqlens[n]` of batch entry 0, or without `cu_seqlens` at row 0 of
    batch entry n. It has `seqlens[n]` rows, or without `seqlens` those up to `cu_seqlens[n + 1]`.
    It may have none. Keys in pages have no `cu_seqlens_k`.
    """

    count: int
    max_seqlen_q: int
    max_seqlen_k: int
    max_total_k: int
    cu_seqlens_q: Tensor | None = None
    cu_seqlens_k: Tensor | None = None
    seqlens_q: Tensor | None = None
    seqlens_k: Tensor | None = None


@dataclass(frozen=True, eq=False, kw_only=True)
class Problem:
    """A field with a default keeps it unless the function has opted into its feature."""

    device: torch.device
    out_dtype: torch.dtype
    scale: float
    backward: bool
    """Autograd will be asked for the gradients."""
    wants_lse: bool
    """The function must return (o, lse), or the case is unsupported."""
    window: tuple[int, int] = (-1, -1)
    """(left, right): i sees j where -left <= j - i - shift <= right. -1 is no limit."""
    bottom_right: bool = False
    """The mask's diagonal ends in the last corner, and that is not the top-left one's."""
    soft_cap: float = 0.0
    bias: Tensor | None = None
    """b, h, s, keys. Its first two strides may be 0."""
    alibi_slopes: Tensor | None = None
    """fp32, for each sequence (or batch entry) and head."""
    dropout: float = 0.0
    deterministic: bool = False
    sequences: tuple[Sequence, ...] = ()
    """Rows outside them hold NaN. With none, each batch entry is one whole sequence."""
    lengths: Lengths | None = None
    """In place of `sequences`, where the lengths are in device memory."""
    block_table: Tensor | None = None
    """int32. With P = k.shape[2], sequence n has key j in k[block_table[n, j // P], :, j % P]."""
    fp8_scales: Tensor | None = None
    """fp32, of q, k, v and o. A value is the stored number times its tensor's scale."""
    _kept: dict[Hashable, Any] = field(default_factory=dict, repr=False)

    @property
    def causal(self) -> bool:
        return self.window == (-1, 0)

    def shift(self, s: int, s_k: int) -> int:
        """Where query 0 lies among the keys, for the mask and ALiBi, in a sequence of this size."""
        return s_k - s if self.bottom_right or self.window == (-1, -1) else 0

    def mask(self, s: int, s_k: int) -> Tensor:
        """True where a query sees a key, in a sequence of this size. It is made only once."""
        import torch

        def make() -> Tensor:
            (left, right), shift = self.window, self.shift(s, s_k)
            seen = torch.ones(s, s_k, dtype=torch.bool, device=self.device)
            if left >= 0:
                seen.triu_(max(shift - left, -s))
            if right >= 0:
                seen.tril_(min(shift + right, s_k))
            return seen

        return self.once((Problem.mask, s, s_k), make)

    def once(self, key: Hashable, make: Callable[[], T]) -> T:
        """`make()`, kept under `key` for this problem, and so left out of the timing.

        It is made in the trial call, so it may depend on sizes but on no tensor's values.
        """
        if key not in self._kept:
            self._kept[key] = make()
        return cast(T, self._kept[key])
