"""What the tests of fmha_bench.ops share: inputs, and attention in float64 to compare with."""

import importlib.util
import math
import sys
from collections.abc import Callable, Sequence
from typing import Any

from driver import PACKAGES, WithTorch

if importlib.util.find_spec("torch") is None:
    print(f"skipped: torch is not installed for {sys.executable}")
    sys.exit(77)
sys.path.insert(0, str(PACKAGES))

import torch  # noqa: E402
from fmha_bench import ops  # noqa: E402
from torch import Tensor  # noqa: E402

__all__ = ["OpsTest", "Tensor", "band", "exact", "ops", "torch"]
Operands = tuple[Tensor, Tensor, Tensor]


def band(s: int, s_k: int, left: int = -1, right: int = -1) -> Tensor:
    """Aligned bottom-right."""
    seen = torch.ones(s, s_k, dtype=torch.bool)
    seen = seen if right < 0 else seen.tril(s_k - s + right)
    return seen if left < 0 else seen.triu(s_k - s - left)


def exact(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    seen: Tensor | None = None,
    bias: Tensor | None = None,
    sinks: Tensor | None = None,
    scale: float | None = None,
) -> tuple[Tensor, Tensor]:
    """O and LSE of (..., seqlen, heads, head_dim) tensors."""
    k, v = (t.double().repeat_interleave(q.shape[-2] // t.shape[-2], -2) for t in (k, v))
    scores = torch.einsum("...ihd,...jhd->...hij", q.double(), k) * (scale or q.shape[-1] ** -0.5)
    scores = scores if bias is None else scores + bias
    scores = scores if seen is None else scores.masked_fill(~seen.to(q.device), -math.inf)
    weights = scores.exp()
    total = weights.sum(-1, keepdim=True)
    total = total if sinks is None else total + sinks.double().exp()[:, None, None]
    o = torch.einsum("...hij,...jhd->...ihd", weights / total.clamp_min(1e-100), v)
    return o, total[..., 0].log()


class OpsTest(WithTorch):
    def setUp(self) -> None:
        torch.manual_seed(0)
        self.device = "cuda" if self.gpu else "cpu"

    def randn(self, *shape: int, dtype: Any = torch.float16, grad: bool = False) -> Tensor:
        return torch.randn(shape).to(self.device, dtype).requires_grad_(grad)

    def ints(self, *values: Any) -> Tensor:
        return torch.tensor(values, dtype=torch.int32, device=self.device)

    def qkv(self, s: int = 37, s_k: int = 53, d: int = 64, d_v: int = 0) -> Operands:
        """Two sequences with four heads on two, which require gradients."""
        shapes = ((2, s, 4, d), (2, s_k, 2, d), (2, s_k, 2, d_v or d))
        q, k, v = (self.randn(*shape, grad=True) for shape in shapes)
        return q, k, v

    def assert_near(self, got: Tensor, want: Tensor, roundings: int = 3) -> None:
        """Within so many roundings of the largest value. `py:ops` gets the sharper check."""
        self.assertEqual(got.shape, want.shape)
        step = torch.finfo(torch.float16 if got.dtype == torch.float32 else got.dtype).eps / 2
        largest = want.detach().nan_to_num(neginf=0).abs().max().item()
        bound = roundings * step * largest
        torch.testing.assert_close(got.double(), want.double(), rtol=0, atol=bound)

    def assert_same_function(self, got: Tensor, want: Tensor, inputs: Sequence[Tensor]) -> None:
        """Near in value, and in the gradient of each input."""
        self.assert_near(got, want)
        d_o = self.randn(*got.shape, dtype=got.dtype)
        ours = torch.autograd.grad(got, inputs, d_o)
        for mine, theirs in zip(ours, torch.autograd.grad(want, inputs, d_o.to(want.dtype))):
            self.assert_near(mine, theirs, roundings=6)

    def refuses(self, error: type[Exception], pattern: str, call: Callable[[], object]) -> None:
        with self.subTest(pattern), self.assertRaisesRegex(error, pattern):
            call()
