"""A call as the executable's flags, and as tensors under the names that `-load` knows."""

from dataclasses import dataclass
from typing import Any

import torch

from .._declaration import Unsupported
from ._call import (
    DESCALES,
    FP8,
    LENGTHS,
    Options,
    Tensors,
    has_cache,
    has_v_in_k,
    layouts_in,
    signature_of,
)

_PRECISIONS = {torch.float16: "fp16", torch.float8_e4m3fn: "fp8bf16", torch.float8_e5m2: "bf8"}
_PATTERNS = {"prefix": "prefix:{0}", "answers": "answers:{0}:{1}", "neighbours": "near:{0}:{1}"}
_NOT_LOADED = ("drop_state", "rotary_cos", "rotary_sin", "rotary_seqlens", "mask")
_BESIDE_A_CACHE = {"k": "k_cache", "v": "v_cache", "k_new": "k", "v_new": "v"}

Flags = dict[str, Any]


@dataclass
class Case:
    flags: Flags
    lengths: Flags
    files: Tensors
    axes: str

    def line(self, file: str) -> Flags:
        """Of a suite. A file with K has its own lengths, and -load trims a cache to them."""
        lengths = {} if "k" in self.files or "k_cache" in self.files else self.lengths
        return lengths | self.flags | ({"load": file, "load_axes": self.axes} if file else {})


def case_of(tensors: Tensors, options: Options, dtype: torch.dtype, with_inputs: bool) -> Case:
    """`dtype` is what the call computes in. The executable has no fp32, so that becomes bf16."""
    layouts = layouts_in(signature_of(tensors))
    q, k, v = (layouts[name].as_bhsd(options.heads_first) for name in "qkv")
    if 0 in (*q.shape, *k.shape):
        raise Unsupported("a tensor is empty")
    tracked = {name for name, t in tensors.items() if t.requires_grad and torch.is_grad_enabled()}
    heads_outside = int(
        q.strides[1] > q.strides[2] if q.shape[2] > 1 else k.strides[1] > k.strides[2]
    )
    flags: Flags = {
        "direction": ["fwd", "bwd"] if tracked else "fwd",
        "prec": _PRECISIONS.get(dtype, "bf16"),
        **{"h": q.shape[1], "h_k": k.shape[1], "d": q.shape[3], "d_v": v.shape[3]},
        "iperm": heads_outside,
        "operm": heads_outside if options.heads_first else 0,
        "mask": _mask(options),
    }
    optional = {
        "scale": options.softmax_scale,
        "v_in_k": has_v_in_k(tensors),
        "topk": "indices" in tensors and tensors["indices"].shape[-1],
        "chunk": options.attention_chunk,
        "logits_soft_cap": options.softcap,
        "p_drop": options.dropout_p,
        "num_splits": options.num_splits > 1 and options.num_splits,
        "lse": bool(tracked),
        "deterministic": options.deterministic,
        "batch_invariant": options.batch_invariant,
        "bias": _bias(tensors),
        "dbias": "bias" in tracked,
        "init_sink": "sinks" in tensors,
        "sink_grad": "sinks" in tracked,
        "kv_prec": k.dtype in FP8 and dtype not in FP8 and "fp8",
        "qscale": any(name in tensors for name in DESCALES) and "ph",
        "page_block_size": "page_table" in tensors and k.shape[2],
        "cache_batch_idx": "cache_batch_idx" in tensors,
        "rotary_dim": "rotary_cos" in tensors and 2 * tensors["rotary_cos"].shape[1],
    }
    flags |= {name: 1 if value is True else value for name, value in optional.items() if value}
    if "rotary_dim" in flags:
        flags["rotary_interleaved"] = int(options.rotary_interleaved)
    files = _inputs(tensors) if with_inputs else {}
    if "v_in_k" in flags:
        if "k_cache" in files and (k.shape[3], v.shape[3]) != (576, 512):
            raise Unsupported("-load takes a cache with V in K only at head dims 576 and 512")
        files = {name: t for name, t in files.items() if name not in ("v", "v_cache", "v_descale")}
    if "indices" in files:
        files["indices"] = files["indices"].expand(*q.shape[:1], k.shape[1], -1, -1)
    if "mask" in tensors:
        files["attn_mask"] = tensors["mask"]
        if not with_inputs:
            files |= _stand_ins(tensors)
    for name in files.keys() & ("attn_mask", "bias"):
        files[name] = files[name][(None,) * (4 - files[name].ndim)]
    axes = "bhsd" if options.heads_first else "bshd"
    return Case(flags, _lengths(tensors, q.shape, k.shape), files, axes)


def _mask(options: Options) -> str:
    left, right = max(options.window_left, -1), max(options.window_right, -1)
    corner = "t" if options.top_left else "b"
    if options.pattern in _PATTERNS:
        if (left, right) != (-1, 0 if options.pattern == "answers" else -1):
            raise Unsupported(f"-mask has no pattern {options.pattern} under this window")
        return _PATTERNS[options.pattern].format(options.pattern_a, options.pattern_b)
    if options.pattern in ("tree", "blocks"):
        raise Unsupported(f"-load takes no tensor for the pattern {options.pattern}")
    if left < 0 and right <= 0:
        return corner if right == 0 else "n"
    return f"{corner}:{left},{right}" + f",{options.sink_keys}" * (options.sink_keys > 0)


def _bias(tensors: Tensors) -> str:
    if "alibi_slopes" in tensors:
        return "a:1" if len(tensors["alibi_slopes"]) > 1 else "a"
    if "bias" not in tensors:
        return ""
    batch, heads = (1, *tensors["bias"].shape)[-4:-2]
    return "e:2" if batch > 1 else "e:1" if heads > 1 else "e"


def _lengths(tensors: Tensors, q: tuple[int, ...], k: tuple[int, ...]) -> Flags:
    def counts(starts: str, *used: str) -> list[int] | None:
        found = [tensors[name] for name in used if name in tensors]
        found += [tensors[starts].diff()] if starts in tensors else []
        return found[0].tolist() if found else None

    packed = "cu_seqlens_q" in tensors
    count = len(tensors["cu_seqlens_q"]) - 1 if packed else q[0]
    room = k[2] * (tensors["page_table"].shape[1] if "page_table" in tensors else 1)
    queries = counts("cu_seqlens_q", "seqused_q") or [q[2]] * count
    keys = counts("cu_seqlens_k", "seqused_k", "cache_seqlens") or [room] * count
    flags: Flags = {}
    if "k_new" in tensors:
        new = counts("cu_seqlens_k_new") or [tensors["k_new"].shape[1]] * count
        keys = [old + added for old, added in zip(keys, new)]
        flags["s_knew"] = _listed(new) if len(set(new)) > 1 else new[0]
    if "cache_leftpad" in tensors:
        keys = [end - first for end, first in zip(keys, tensors["cache_leftpad"].tolist())]
    if packed:
        return {"s": _listed(queries), "s_k": _listed(keys), **flags}
    flags = {"b": count, "s": q[2], "s_k": room, **flags}
    if set(queries) != {q[2]}:
        flags["q_eff_lens"] = _listed(queries)
    if set(keys) != {room}:
        flags["kv_eff_lens"] = _listed(keys)
    return flags


def _listed(lengths: list[int]) -> str:
    return ":".join(map(str, lengths)) + ":" * (len(lengths) == 1)


def _stand_ins(tensors: Tensors) -> Tensors:
    """The least that -load takes beside a mask, with none of the model's values."""
    packed = "cu_seqlens_q" in tensors
    if packed and has_cache(tensors):
        raise Unsupported("a mask on packed queries and a cache needs tensors=True")
    generator = torch.Generator()
    noise = {
        name: torch.randn(tensors[name].shape, generator=generator, device="cpu").bfloat16()
        for name in ("qk" if packed else "q")
    }
    return noise | {name: tensors[name] for name in LENGTHS if packed and name in tensors}


def _inputs(tensors: Tensors) -> Tensors:
    if "cache_leftpad" in tensors:
        raise Unsupported("-load takes no cache_leftpad")
    names = _BESIDE_A_CACHE if has_cache(tensors) else {}
    return {names.get(name, name): t for name, t in tensors.items() if name not in _NOT_LOADED}
