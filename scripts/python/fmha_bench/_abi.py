"""fmha/backend.h in ctypes. Each struct is `fmha_` and its name in snake case."""

from ctypes import (
    CFUNCTYPE,
    POINTER,
    Structure,
    c_char,
    c_char_p,
    c_double,
    c_int,
    c_int32,
    c_int64,
    c_size_t,
    c_uint32,
    c_uint64,
    c_void_p,
)
from typing import Any

INTERFACE_VERSION = 1
OK, UNSUPPORTED, UNAVAILABLE, ERROR = range(4)
FORWARD, BACKWARD = range(2)
TOP_LEFT, BOTTOM_RIGHT = range(2)
DEVICE_MEMORY, HOST_MEMORY = range(2)
NO_BIAS, ELEMENTWISE_BIAS, ALIBI = range(3)
FP16, BF16, E4M3, E5M2 = range(4)
SCALE_Q, SCALE_K, SCALE_V, SCALE_O = range(4)
PER_TENSOR, PER_HEAD, PER_BLOCK, PER_PAGE = range(4)
SCALE_BLOCK = 128
LATENT_ROW_BYTES = 656
NO_PATTERN, PREFIX, ANSWERS, NEIGHBOURS, TREE, BLOCK_MASK, ELEMENT_MASK = range(7)
TAKES_DEVICE_LENGTHS, TAKES_16_BYTE_ALIGNMENT = 1, 2
SCALED_Q, ROUNDED_SUM, POLY_EXP, TRUNCATION, ROUNDED_SCORES = 1, 2, 4, 8, 16


def _fields(*groups: tuple[Any, str]) -> list[tuple[str, Any]]:
    return [(name, kind) for kind, names in groups for name in names.split()]


class Message(Structure):
    _fields_ = _fields((c_char * 512, "text"))


class Strides(Structure):
    _fields_ = _fields((c_int64, "batch head row column"))


class Sequence(Structure):
    _fields_ = _fields((c_int64, "batch first_query queries first_key keys"))


class Problem(Structure):
    _fields_ = _fields(
        (c_size_t, "struct_size"),
        (c_int, "direction input_type output_type"),
        (c_int32, "write_lse"),
        (c_int64, "b h h_k s s_k d d_v"),
        (c_double, "scale"),
        (c_int64, "mask_left mask_right"),
        (c_int, "mask_alignment"),
        (Strides, "q k v o d_o dq dk dv"),
        (c_int64, "sequence_count"),
        (POINTER(Sequence), "sequences"),
        (c_double, "soft_cap"),
        (c_int, "bias_kind"),
        (c_int32, "write_dbias"),
        (c_int64, "bias_columns"),
        (Strides, "bias dbias"),
        (c_int64, "alibi_stride"),
        (c_int32, "drop_256ths drop_in_memory"),
        (c_uint64, "drop_seed drop_offset"),
        (c_int32, "deterministic num_splits"),
        (c_double, "weight_range"),
        (c_int64, "cache_entries page_rows table_stride"),
        (c_int32, "indexed rotary_interleaved"),
        (c_int64, "rotary_dim rotary_rows new_keys"),
        (Strides, "k_new v_new"),
        (c_int32, "device_lengths"),
        (c_int64, "max_queries max_keys max_total_keys"),
        (c_int32, "fp8_kv fp32_output"),
        (c_int, "scaling"),
        (Strides, "q_scale k_scale v_scale"),
        (c_int32, "uneven_new_keys"),
        (POINTER(c_int64), "new_key_counts"),
        (c_int64, "shared_keys"),
        (c_int32, "batch_invariant"),
        (c_int64, "sink_keys chunk"),
        (c_int64 * 2, "pattern_sizes"),
        (c_int64, "mask_rows mask_columns"),
        (Strides, "mask"),
        (c_int, "pattern"),
        (c_int32, "has_sinks write_dsinks"),
        (c_int64, "topk"),
        (Strides, "indices"),
        (c_int32, "v_in_k fp8_latent"),
    )


class Buffers(Structure):
    _fields_ = _fields(
        (c_size_t, "struct_size"),
        (c_void_p, "q k v o lse d_o dq dk dv workspace bias dbias alibi_slopes drop_state scales"),
        (c_void_p, "block_table cache_index k_new v_new rotary_cos rotary_sin"),
        (c_void_p, "cu_seqlens_q cu_seqlens_k seqlens_q seqlens_k"),
        (c_int32, "same_lengths"),
        (c_void_p, "q_scales k_scales v_scales cu_seqlens_new seqlens_new"),
        (c_void_p, "sinks dsinks mask mask_form indices"),
    )


class Options(Structure):
    _fields_ = _fields((c_size_t, "struct_size"), (c_char_p, "kernel"), (c_int32, "sm_count"))


class PlanInfo(Structure):
    _fields_ = _fields(
        (c_size_t, "struct_size"),
        (c_char_p, "kernel"),
        (c_uint64, "workspace_bytes"),
        (c_int32, "shared_memory_bytes registers own_dropout"),
        (c_uint64, "rounding_steps mask_form_bytes"),
    )


Probe = CFUNCTYPE(c_int, POINTER(Message))
Prepare = CFUNCTYPE(
    c_int,
    POINTER(Problem),
    POINTER(Options),
    POINTER(c_void_p),
    POINTER(PlanInfo),
    POINTER(Message),
)
Step = CFUNCTYPE(c_int, c_void_p, POINTER(Buffers), c_void_p, POINTER(Message))
Release = CFUNCTYPE(None, c_void_p)


class Backend(Structure):
    _fields_ = _fields(
        (c_size_t, "struct_size problem_size"),
        (c_int32, "interface_version"),
        (c_int, "memory"),
        (c_char_p, "name"),
        (Probe, "probe"),
        (c_void_p, "kernel_info"),
        (Prepare, "prepare"),
        (Step, "run"),
        (Release, "release"),
        (c_void_p, "report"),
        (Step, "refresh collect"),
        (c_uint32, "abilities"),
        (c_void_p, "build_mask"),
    )
