"""The operators `torch.ops.fmha_bench.*`, and the short way around them.

PyTorch's dispatcher takes longer over an operator written in Python than all the rest of a call. So
plain tensors in eager mode go straight to the operator's body, unless something is watching.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import _C, Tensor
from torch.autograd import forward_ad, profiler
from torch.compiler import is_compiling

from .._declaration import Unsupported
from . import _cache
from ._call import GRADIENTS, INPUTS, Options, Tensors, layouts_in, output_layout, signature_of
from ._launch import launch

_FOR_BACKWARD = ("o", "lse", "d_o", *INPUTS)
_PLAIN = (Tensor, torch.nn.Parameter)


def forward(tensors: Tensors, options: Options, wants_lse: bool) -> Sequence[Tensor]:
    """O, and then LSE if it is wanted."""
    outputs: Sequence[Tensor]
    appends = "k_new" in tensors
    if forward_ad._current_level >= 0:
        _refuse_tangents(tensors)
    if not _is_watched(tensors):
        if not (torch.is_grad_enabled() and _requires_grad(tensors)):
            outputs = _run_forward(tensors, options, ("o", "lse") if wants_lse else ("o",))
            if appends:
                torch.autograd.graph.increment_version((tensors["k"], tensors["v"]))
            return outputs
        if not appends:
            outputs = _apply_eager(*map(tensors.get, GRADIENTS), tensors, options, wants_lse)
            return outputs
    outputs = (APPEND if appends else ATTENTION)(*[tensors.get(name) for name in INPUTS], *options)
    return outputs


def backward(tensors: Tensors, options: Options, dbias: bool, dsinks: bool) -> Sequence[Tensor]:
    """dQ, dK, dV, and those of dbias and dsinks that are wanted."""
    if _is_watched(tensors):
        arguments = [tensors.get(name) for name in _FOR_BACKWARD]
        gradients: Sequence[Tensor] = BACKWARD(dbias, dsinks, *arguments, *options)
        return gradients
    return _run_backward(tensors, options, _gradient_names(dbias, dsinks))


def call_in(arguments: Sequence[Any], names: Sequence[str] = INPUTS) -> tuple[Tensors, Options]:
    """Of an operator."""
    tensors = {name: tensor for name, tensor in zip(names, arguments) if tensor is not None}
    return tensors, Options(*arguments[len(names) :])


def _is_watched(tensors: Tensors) -> bool:
    """By a compiler, a tracer, a mode, a transform, a subclass or the profiler."""
    if is_compiling():
        return True
    for tensor in tensors.values():
        if type(tensor) not in _PLAIN:
            return True
    return bool(
        _C._len_torch_dispatch_stack()
        or _C._is_torch_function_mode_enabled()
        or _C._are_functorch_transforms_active()
        or _C._is_tracing()
        or profiler._is_profiler_enabled
        or tensors["q"].is_meta
    )


def _refuse_tangents(tensors: Tensors) -> None:
    for name, tensor in tensors.items():
        if forward_ad.unpack_dual(tensor).tangent is not None:
            raise Unsupported(f"{name} has a tangent, but only reverse-mode autograd is offered")


def _requires_grad(tensors: Tensors) -> bool:
    for tensor in tensors.values():  # twice as fast as any()
        if tensor.requires_grad:
            return True
    return False


def _run_forward(tensors: Tensors, options: Options, outputs: tuple[str, ...]) -> list[Tensor]:
    if not _cache.NEED_WORK.isdisjoint(tensors):
        tensors = _cache.converted(tensors, options)
    return launch(tensors, options, outputs)


def _run_backward(tensors: Tensors, options: Options, outputs: tuple[str, ...]) -> list[Tensor]:
    if torch.are_deterministic_algorithms_enabled():
        options = options._replace(deterministic=True)
    return launch(tensors, options, outputs)


def _gradient_names(dbias: bool, dsinks: bool) -> tuple[str, ...]:
    return ("dq", "dk", "dv") + ("dbias",) * dbias + ("dsinks",) * dsinks


def _fakes(tensors: Tensors, options: Options, outputs: tuple[str, ...]) -> list[Tensor]:
    inputs = layouts_in(signature_of(tensors))
    layouts = (output_layout(name, inputs, options.heads_first) for name in outputs)
    return [tensors["q"].new_empty_strided(s.shape, s.strides, dtype=s.dtype) for s in layouts]


def _save(ctx: Any, tensors: Tensors, options: Options, o: Tensor, lse: Tensor) -> None:
    ctx.names, ctx.options = ("o", "lse", *tensors), options
    ctx.save_for_backward(o, lse, *tensors.values())


def _return_lse(ctx: Any, lse: Tensor) -> None:
    ctx.mark_non_differentiable(lse)
    ctx.set_materialize_grads(False)


def _set_up_context(ctx: Any, inputs: Sequence[Any], output: tuple[Tensor, Tensor]) -> None:
    _save(ctx, *call_in(inputs), *output)
    _return_lse(ctx, output[1])


@torch.autograd.function.once_differentiable  # type: ignore[misc]
def _differentiate(ctx: Any, d_o: Tensor | None, *_: None) -> tuple[Tensor | None, ...]:
    """Both the operator and `_Eager` take the tensors of GRADIENTS first."""
    needs = ctx.needs_input_grad
    if d_o is None:
        return (None,) * len(needs)
    tensors = dict(zip(ctx.names, ctx.saved_tensors), d_o=d_o)
    dq, dk, dv, *rest = backward(tensors, ctx.options, needs[3], needs[4])
    dbias = rest[0].sum_to_size(tensors["bias"].shape) if needs[3] else None
    return (
        dq,
        dk,
        dv,
        dbias,
        rest[-1] if needs[4] else None,
        *[None] * (len(needs) - len(GRADIENTS)),
    )


class _Eager(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> tuple[Tensor, ...]:
        tensors, options, wants_lse = arguments[-3:]
        o, lse = _run_forward(tensors, options, ("o", "lse"))
        _save(ctx, tensors, options, o, lse)
        if not wants_lse:
            return (o,)
        _return_lse(ctx, lse)
        return o, lse

    backward = staticmethod(_differentiate)


# Function.apply only prepares for transforms, which `_is_watched` rules out, and then calls this.
_apply_eager = super(torch.autograd.Function, _Eager).apply


def _schema(names: Sequence[str], written: Sequence[str] = ()) -> str:
    kinds = {int: "SymInt", float: "float", float | None: "float?", bool: "bool", str: "str"}
    required = ("o", "lse", "d_o", "q", "k", "v")
    tensors = (
        f"Tensor({name}!) {name}"
        if name in written
        else f"Tensor{'?' * (name not in required)} {name}"
        for name in names
    )
    options = (f"{kinds[kind]} {name}" for name, kind in Options.__annotations__.items())
    return ", ".join((*tensors, *options))


def _define_forward(name: str, written: tuple[str, ...]) -> Any:
    operator = torch.library.custom_op(
        f"fmha_bench::{name}",
        lambda *arguments: tuple(_run_forward(*call_in(arguments), ("o", "lse"))),
        mutates_args=written,
        schema=f"({_schema(INPUTS, written)}) -> (Tensor, Tensor)",
    )
    operator.register_fake(lambda *arguments: tuple(_fakes(*call_in(arguments), ("o", "lse"))))
    if not written:
        operator.register_autograd(_differentiate, setup_context=_set_up_context)
    return getattr(torch.ops.fmha_bench, name).default


def _define_backward() -> Any:
    def body_on(run: Any) -> Any:
        return lambda dbias, dsinks, *arguments: run(
            *call_in(arguments, _FOR_BACKWARD), _gradient_names(dbias, dsinks)
        )

    operator = torch.library.custom_op(
        "fmha_bench::attention_backward",
        body_on(_run_backward),
        mutates_args=(),
        schema=f"(bool dbias, bool dsinks, {_schema(_FOR_BACKWARD)}) -> Tensor[]",
    )
    operator.register_fake(body_on(_fakes))
    return torch.ops.fmha_bench.attention_backward.default


ATTENTION = _define_forward("attention", ())
APPEND = _define_forward("append_and_attend", ("k", "v"))
BACKWARD = _define_backward()
