"""What a function is told besides q, k and v."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, TypeVar, cast

if TYPE_CHECKING:
    import torch
    from torch import Tensor

    from ._masks import MaskMod

T = TypeVar("T")
Scaling = Literal["tensor", "head", "block", "page"]
Pattern = Literal["none", "prefix", "answers", "neighbours", "tree", "blocks", "elements"]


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
    It may have none. Keys in pages or slots have no `cu_seqlens_k`. New keys are cut in the same
    way where their counts differ, and a sequence that has fewer keys than new ones appends none.
    """

    count: int
    max_seqlen_q: int
    max_seqlen_k: int
    max_total_k: int
    cu_seqlens_q: Tensor | None = None
    cu_seqlens_k: Tensor | None = None
    seqlens_q: Tensor | None = None
    seqlens_k: Tensor | None = None
    cu_seqlens_new: Tensor | None = None
    seqlens_new: Tensor | None = None
    old_seqlens_k: Tensor | None = None
    """With new keys: `seqlens_k` without them, as FlashAttention's `cache_seqlens` is."""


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
    sink_keys: int = 0
    """The window's left limit does not hide so many leading keys."""
    chunk: int = 0
    """Unless 0, i sees j only where j // chunk == (i + shift) // chunk."""
    pattern: Pattern = "none"
    pattern_sizes: tuple[int, int] = (0, 0)
    mask_tensor: Tensor | None = None
    """What else hides keys, as `fmha_pattern` in fmha/backend.h defines it. The tensor is uint8."""
    topk: int = 0
    indices: Tensor | None = None
    """int32, b, h_k, s, topk. A query sees only the keys of its list. Any outside its sequence is
    skipped, and the mask still holds."""
    v_in_k: bool = False
    """v is a view of the first columns of k, so there is no v_new, and no v_scales but k's."""
    fp8_latent: bool = False
    """k and v are one uint8 tensor. Its rows have 512 e4m3 codes, an fp32 scale for each 128 of
    them, and 64 columns in bf16. V is the first 512 values."""
    has_sinks: bool = False
    sinks: Tensor | None = None
    """fp32. Each head's logit joins its softmax and LSE, unscaled, and has no value."""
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
    page_list: Tensor | None = None
    """Beside `sequences`: the table's entries that hold keys, in order. Always the same tensor."""
    shared_keys: int = 0
    """So many leading keys lie in the same pages, and every query sees them. It may be ignored."""
    cache_index: Tensor | None = None
    """int32. Sequence n has its keys in k[cache_index[n]]."""
    k_new: Tensor | None = None
    v_new: Tensor | None = None
    """Each sequence's last keys and values, which the function must first write into k and v."""
    new_key_counts: tuple[int, ...] = ()
    """Beside `sequences`, where the counts differ: sequence n has so many rows of k_new[n]."""
    rotary_cos: Tensor | None = None
    rotary_sin: Tensor | None = None
    """By position and pair."""
    rotary_interleaved: bool = False
    batch_invariant: bool = False
    fp8_scales: Tensor | None = None
    """fp32, of q, k, v and o. A value is the stored number times its tensor's scale."""
    scaling: Scaling = "tensor"
    q_scales: Tensor | None = None
    k_scales: Tensor | None = None
    v_scales: Tensor | None = None
    """In place of that tensor's entry in `fp8_scales`: by sequence or page, head, and 128 rows."""
    _kept: dict[Hashable, Any] = field(default_factory=dict, repr=False)
    _makers: dict[Hashable, Callable[[Problem], Any]] = field(default_factory=dict, repr=False)

    @property
    def causal(self) -> bool:
        return self.window == (-1, 0)

    @property
    def only_window(self) -> bool:
        """`window` is the whole mask, as it always is without the feature `masks`."""
        return not (self.sink_keys or self.chunk) and self.pattern == "none"

    def shift(self, s: int, s_k: int) -> int:
        """Where query 0 lies among the keys, for the mask and ALiBi, in a sequence of this size."""
        return s_k - s if self.bottom_right or self.window == (-1, -1) else 0

    def mask_mod(self, s: int, s_k: int) -> MaskMod:
        """The whole mask as FlexAttention takes it: true where query i of sequence n sees key j."""
        from ._masks import mask_mod

        return mask_mod(self, s, s_k)

    def mask(self, s: int, s_k: int, n: int | None = None) -> Tensor:
        """True where a query sees a key, in a sequence of this size. Making it is not timed.

        It is s by s_k, or with a `mask_tensor` 1 or b, 1 or h, s, s_k. `n` picks one sequence.
        """
        import torch

        from ._masks import sample

        def make(now: Problem) -> Tensor:
            i, j = (torch.arange(count, device=now.device) for count in (s, s_k))
            seen = sample(now, s, s_k, i, j, n).contiguous()
            return seen[0, 0] if now.mask_tensor is None else seen if n is None else seen[0]

        return self.per_mask((Problem.mask, s, s_k, None if self.mask_tensor is None else n), make)

    def per_mask(self, key: Hashable, make: Callable[[Problem], T]) -> T:
        """As `once`, but `make(problem)` may read `mask_tensor`: it runs again, untimed, for each."""
        if self.mask_tensor is not None:
            self._makers.setdefault(key, make)
        return self.once(key, lambda: make(self))

    def once(self, key: Hashable, make: Callable[[], T]) -> T:
        """`make()`, kept under `key` for this problem, and so left out of the timing.

        It is made in the trial call, so it may depend on sizes but on no tensor's values.
        """
        if key not in self._kept:
            self._kept[key] = make()
        return cast(T, self._kept[key])

    def _follow_mask(self) -> None:
        makers = list(self._makers.items())
        for key, _ in makers:
            self._kept.pop(key, None)
        for key, make in makers:
            self.per_mask(key, make)
