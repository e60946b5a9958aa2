"""torch.nn.functional.scaled_dot_product_attention, and each of its back ends alone.

Masks come as dense tensors, made untimed, unless `is_causal` or `causal_lower_right` will do.
"""

import math
import re
import warnings
from collections.abc import Callable
from functools import partial

from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

from .. import Feature, Problem, Unsupported, backend

# It takes ALiBi and sinks only as a 16-bit bias, which is too coarse.
FEATURES: list[Feature] = [
    "window",
    "bottom_right",
    "masks",
    "bias",
    "dbias",
    "dropout",
    "deterministic",
    "v_columns",
    "negative_scale",
    "empty",
]


def attend(q: Tensor, k: Tensor, v: Tensor, problem: Problem) -> Tensor:
    plain = problem.only_window and problem.bias is None
    is_causal = plain and problem.causal and not problem.bottom_right
    return scaled_dot_product_attention(
        q,
        k,
        v,
        attn_mask=None if is_causal else _mask(q.shape[2], k.shape[2], problem),
        dropout_p=problem.dropout,
        is_causal=is_causal,
        scale=problem.scale,
        enable_gqa=q.shape[1] != k.shape[1],
    )


def _mask(s: int, s_k: int, problem: Problem) -> Tensor | None:
    if problem.only_window and problem.window == (-1, -1):
        return problem.bias
    if problem.bias is not None:
        return problem.bias.where(problem.mask(s, s_k), -math.inf)
    if problem.only_window and problem.causal and s < s_k and problem.device.type != "cpu":
        from torch.nn.attention.bias import causal_lower_right  # slow to import

        return causal_lower_right(s, s_k)
    return problem.mask(s, s_k)


def attend_by(kernel: SDPBackend, q: Tensor, k: Tensor, v: Tensor, problem: Problem) -> Tensor:
    with sdpa_kernel(kernel):
        problem.once("accepted", lambda: _ask(partial(attend, q, k, v, problem)))
        return attend(q, k, v, problem)


def _ask(call: Callable[[], Tensor]) -> None:
    """PyTorch refuses with one error for all causes, and gives each back end's in a warning."""
    with warnings.catch_warnings(record=True) as heard:
        warnings.simplefilter("always")
        try:
            call()
        except RuntimeError as error:
            if not re.search("No (available kernel|viable backend)", str(error)):
                raise
            reasons = [str(one.message).partition(" (Triggered")[0] for one in heard]
            reasons = [one for one in reasons if not re.search("because:|runtime disabled", one)]
            raise Unsupported(" ".join(dict.fromkeys(reasons)) or str(error)) from error


sdpa = backend(attend, features=FEATURES)
sdpa_flash = backend(partial(attend_by, SDPBackend.FLASH_ATTENTION), features=FEATURES)
sdpa_efficient = backend(partial(attend_by, SDPBackend.EFFICIENT_ATTENTION), features=FEATURES)
sdpa_cudnn = backend(partial(attend_by, SDPBackend.CUDNN_ATTENTION), features=FEATURES)
sdpa_math = backend(partial(attend_by, SDPBackend.MATH), features=FEATURES)
