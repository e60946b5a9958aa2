"""How a function says what it takes."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, TypeAlias, TypeVar, cast, get_args, overload

from ._problem import Problem

if TYPE_CHECKING:
    from torch import Tensor

    Outputs: TypeAlias = Tensor | tuple[Tensor, Tensor | None]
    Attention: TypeAlias = Callable[[Tensor, Tensor, Tensor, Problem], Outputs]

F = TypeVar("F", bound="Attention")
N = TypeVar("N", bound=str)

Feature = Literal[
    "window",
    "bottom_right",
    "masks",
    "topk",
    "v_in_k",
    "fp8_latent",
    "sinks",
    "dsinks",
    "bias",
    "dbias",
    "alibi",
    "soft_cap",
    "dropout",
    "deterministic",
    "sequences",
    "pages",
    "slots",
    "append",
    "uneven_append",
    "rope",
    "batch_invariant",
    "fp8",
    "fp8_kv",
    "head_scales",
    "fine_scales",
    "fp32_output",
    "v_columns",
    "negative_scale",
    "empty",
    "device_lengths",
    "align_16",
]

Step = Literal["scaled-q", "rounded-sum", "poly-exp", "truncation", "rounded-scores"]
Steps: TypeAlias = Iterable[Step] | Callable[[Problem], Iterable[Step]]


class Unsupported(Exception):
    """Declines the problem: the case is `unsupported`, and this message is its reason."""


def require(condition: object, reason: str) -> None:
    """Declines the problem unless `condition` holds."""
    if not condition:
        raise Unsupported(reason)


def _checked(argument: str, names: Iterable[N], known: object, noun: str) -> frozenset[N]:
    if isinstance(names, str):
        raise TypeError(f"{argument}={names!r} is no list; write {argument}=[{names!r}]")
    taken = frozenset(names)
    for name in taken:
        if name not in get_args(known):
            raise ValueError(f"{name!r} is no {noun}; use {', '.join(get_args(known))}")
    return taken


@dataclass(frozen=True, eq=False)
class Declared:
    function: Attention
    features: frozenset[Feature]
    allow: Steps

    def steps_on(self, problem: Problem) -> frozenset[Step]:
        steps = self.allow(problem) if callable(self.allow) else self.allow
        return _checked("allow", steps, Step, "step of rounding")

    def __call__(self, q: Tensor, k: Tensor, v: Tensor, problem: Problem) -> Outputs:
        return self.function(q, k, v, problem)


@overload
def backend(function: F, /, *, features: Iterable[Feature] = (), allow: Steps = ()) -> F: ...
@overload
def backend(*, features: Iterable[Feature] = (), allow: Steps = ()) -> Callable[[F], F]: ...
def backend(
    function: F | None = None, /, *, features: Iterable[Feature] = (), allow: Steps = ()
) -> F | Callable[[F], F]:
    """Marks `attention(q, k, v, problem)`, which returns `o` or `(o, lse)`, as a backend.

    Tensors are indexed b, h, s, d, and k and v may have fewer heads than q. The function is given
    fp16 and bf16 with no mask or a top-left causal one, and whatever else `features` names.
    `allow` lists the steps of rounding that it takes, or is a function of the problem that does.
    """
    taken = _checked("features", features, Feature, "feature")
    steps: Steps = allow if callable(allow) else _checked("allow", allow, Step, "step of rounding")

    def declare(function: F) -> F:
        if not callable(function):
            raise TypeError(f"{function!r} is no function; write backend(features=[...])")
        return cast(F, Declared(function, taken, steps))

    return declare if function is None else declare(function)
