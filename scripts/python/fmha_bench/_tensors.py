"""The harness's buffers as tensors."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from . import _abi as abi

DTYPES = {
    abi.FP16: torch.float16,
    abi.BF16: torch.bfloat16,
    abi.E4M3: torch.float8_e4m3fn,
    abi.E5M2: torch.float8_e5m2,
}


@dataclass(frozen=True)
class Layout:
    dtype: torch.dtype
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    @property
    def span(self) -> int:
        if 0 in self.shape:
            return 0
        return 1 + sum((size - 1) * stride for size, stride in zip(self.shape, self.strides))

    def view(self, address: int | None, device: torch.device) -> Tensor:
        # The public way, the CUDA array interface, would need NumPy.
        storage = torch._C._construct_storage_from_data_pointer(
            address or 0, device, self.span * self.dtype.itemsize
        )
        tensor = torch.empty(0, dtype=self.dtype, device=device)
        return tensor.set_(storage, 0, self.shape, self.strides)

    def scratch(self, device: torch.device) -> Tensor:
        """Plausible values, since an autotuner may time the trial call on them."""
        if self.dtype == torch.int32:
            flat = torch.zeros(self.span, dtype=self.dtype, device=device)
        elif self.dtype in (torch.float32, torch.uint8):
            flat = torch.ones(self.span, dtype=self.dtype, device=device)
        else:
            flat = torch.randn(self.span, dtype=torch.bfloat16, device=device).to(self.dtype)
        return flat.as_strided(self.shape, self.strides)


def output_dtype(p: abi.Problem) -> torch.dtype:
    return torch.float32 if p.fp32_output else DTYPES[p.output_type]


def lengths_in(p: abi.Problem) -> list[tuple[int, int]]:
    """The queries and keys of each listed sequence, or else the tensors' extents."""
    listed = [] if p.device_lengths else p.sequences[: p.sequence_count]
    return [(one.queries, one.keys) for one in listed] or [(p.s, p.s_k)]


def inputs_of(p: abi.Problem) -> dict[str, Layout]:
    """By their names in `fmha_buffers`. New keys are here as if they were not packed."""
    keys = (p.cache_entries or p.b, p.h_k, p.page_rows or p.s_k)
    sequences = p.sequence_count or p.b
    fp8 = p.input_type in (abi.E4M3, abi.E5M2)
    wide = DTYPES[abi.BF16 if fp8 else p.input_type]
    of_keys = DTYPES[abi.E4M3 if p.fp8_kv else p.input_type]
    layouts = {
        "q": _strided(p, "q", (p.b, p.h, p.s, p.d)),
        "k": _strided(p, "k", (*keys, p.d), of_keys),
        "v": _strided(p, "v", (*keys, p.d_v), of_keys),
    }
    if p.fp8_latent:
        layouts["k"] = _strided(p, "k", (*keys, abi.LATENT_ROW_BYTES), torch.uint8)
    if p.topk:
        layouts["indices"] = _strided(p, "indices", (p.b, p.h_k, p.s, p.topk), torch.int32)
    if p.direction == abi.BACKWARD:
        layouts["d_o"] = _strided(p, "d_o", (p.b, p.h, p.s, p.d_v))
    if p.bias_kind == abi.ELEMENTWISE_BIAS:
        layouts["bias"] = _strided(p, "bias", (p.b, p.h, p.s, p.bias_columns), wide)
    if p.has_sinks:
        layouts["sinks"] = Layout(torch.float32, (p.h,), (1,))
    if p.pattern in (abi.TREE, abi.BLOCK_MASK, abi.ELEMENT_MASK):
        shape = (p.b if p.pattern == abi.ELEMENT_MASK else sequences, p.h)
        layouts["mask"] = _strided(p, "mask", (*shape, p.mask_rows, p.mask_columns), torch.uint8)
    if p.bias_kind == abi.ALIBI:
        layouts["alibi_slopes"] = Layout(torch.float32, (sequences, p.h), (p.alibi_stride, 1))
    if p.page_rows:
        table = (sequences, p.table_stride)
        layouts["block_table"] = Layout(torch.int32, table, (p.table_stride, 1))
    if p.indexed:
        layouts["cache_index"] = Layout(torch.int32, (sequences,), (1,))
    if p.new_keys:
        for name, columns in (("k_new", p.d), ("v_new", p.d_v)):
            layouts[name] = _strided(p, name, (sequences, p.h_k, p.new_keys, columns))
    if pairs := p.rotary_dim // 2:
        layouts["rotary_cos"] = Layout(wide, (p.rotary_rows, pairs), (pairs, 1))
        layouts["rotary_sin"] = layouts["rotary_cos"]
    if fp8 or p.fp8_kv:
        layouts["scales"] = Layout(torch.float32, (abi.SCALE_O + 1,), (1,))
    if p.scaling != abi.PER_TENSOR:
        for name in "qkv" if fp8 and p.scaling != abi.PER_PAGE else "kv":
            layouts[name + "_scales"] = _factors(p, name)
    absent = ("v", "v_new", "v_scales") if p.v_in_k else ()
    return {name: one for name, one in layouts.items() if name not in absent}


def values_in(k: Tensor, d_v: int) -> Tensor:
    """V under `v_in_k`. The bytes of a latent cache stay whole."""
    return k if k.dtype == torch.uint8 else k[..., :d_v]


def with_packed_new_keys(inputs: dict[str, Layout]) -> dict[str, Layout]:
    return inputs | {
        name: replace(inputs[name], shape=(1, *inputs[name].shape[1:]))
        for name in ("k_new", "v_new")
        if name in inputs
    }


def lengths_of(p: abi.Problem) -> dict[str, Layout]:
    """Those that a run may be given, by their names in `fmha_buffers`."""
    extra = {"cu_seqlens_q": 1, "cu_seqlens_k": 1, "seqlens_q": 0, "seqlens_k": 0}
    if p.uneven_new_keys:
        extra |= {"cu_seqlens_new": 1, "seqlens_new": 0}
    names = extra if p.device_lengths else {}
    return {name: Layout(torch.int32, (p.sequence_count + extra[name],), (1,)) for name in names}


def scratch_lengths(p: abi.Problem, device: torch.device) -> dict[str, Tensor]:
    """Sequences of one length that are packed if they must be, for the trial call."""
    count, packed = p.sequence_count, p.sequence_count != p.b

    def side(name: str, rows: int, bound: int, packs: bool) -> tuple[str, Tensor]:
        length = min(rows // count if packs else rows, bound)
        values = [n * length for n in range(count + 1)] if packs else [length] * count
        tensor = torch.tensor(values, dtype=torch.int32, device=device)
        return ("cu_" if packs else "") + name, tensor

    if not p.device_lengths:
        return {}
    keys = min(p.max_keys, p.max_total_keys // count)
    sides = [
        side("seqlens_q", p.s, p.max_queries, packed),
        side("seqlens_k", p.s_k, keys, packed and not p.cache_entries),
    ]
    if p.uneven_new_keys:
        sides.append(side("seqlens_new", p.new_keys, keys, packed))
    return dict(sides)


def forward_outputs_of(p: abi.Problem) -> dict[str, Layout]:
    layouts = {"o": _strided(p, "o", (p.b, p.h, p.s, p.d_v), output_dtype(p))}
    if p.write_lse:
        layouts["lse"] = Layout(torch.float32, (p.b, p.h, p.s), (p.h * p.s, p.s, 1))
    return layouts


def gradients_of(p: abi.Problem, inputs: dict[str, Layout]) -> dict[str, Layout]:
    """Each is named `d` and its input's name."""
    names = ["q", "k", "v", "bias"] if p.write_dbias else ["q", "k", "v"]
    names = [name for name in names if name in inputs]
    layouts = {"d" + name: _strided(p, "d" + name, inputs[name].shape) for name in names}
    return layouts | ({"dsinks": inputs["sinks"]} if p.write_dsinks else {})


def _strided(
    p: abi.Problem, name: str, shape: tuple[int, ...], dtype: torch.dtype | None = None
) -> Layout:
    of = getattr(p, name)
    strides = (of.batch, of.head, of.row, of.column)
    return Layout(dtype or DTYPES[p.input_type], shape, strides[: len(shape)])


def _factors(p: abi.Problem, name: str) -> Layout:
    shape = (p.cache_entries if p.scaling == abi.PER_PAGE else p.sequence_count or p.b, p.h_k, 1)
    if p.scaling == abi.PER_BLOCK:
        bounds = [(p.max_queries, p.max_keys)] if p.device_lengths else lengths_in(p)
        longest = max(queries if name == "q" else keys for queries, keys in bounds)
        shape = (shape[0], p.h if name == "q" else p.h_k, -(-longest // abi.SCALE_BLOCK))
    return _strided(p, name + "_scale", shape, torch.float32)
