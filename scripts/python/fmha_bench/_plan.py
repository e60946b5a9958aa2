"""One function on one problem."""

import itertools
import math
from collections.abc import Container
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from . import _abi as abi
from . import _runtime as runtime
from ._declaration import Declared, require
from ._errors import Misuse
from ._problem import Problem
from ._tensors import (
    Layout,
    forward_outputs_of,
    gradients_of,
    inputs_of,
    lengths_of,
    scratch_lengths,
    values_in,
    with_packed_new_keys,
)
from ._translation import admit, bits_of, describe

Tensors = dict[str, Tensor]
_PASSED_ON = (
    "bias sinks indices alibi_slopes block_table cache_index k_new v_new rotary_cos rotary_sin"
)
# In most, more calls would only warm the GPU. It is odd, since a primed sample has two renewals.
_RENEWALS_PER_LAYER = 3


def _mirrored(tensor: Tensor) -> Tensor:
    """With the same strides and padding, and each row's channels in reverse."""
    other = torch.empty_strided(
        tensor.shape, tensor.stride(), dtype=tensor.dtype, device=tensor.device
    )
    return other.copy_(tensor.detach().flip(-1))


def _old_keys(tensors: Tensors) -> Tensor | None:
    def counts(side: str) -> Tensor | None:
        starts = tensors.get("cu_seqlens_" + side)
        return tensors.get("seqlens_" + side, None if starts is None else starts.diff())

    keys = counts("k") if "k_new" in tensors else None
    if keys is None:
        return None
    new = counts("new")
    return (keys - (tensors["k_new"].shape[2] if new is None else new)).clamp_min(0)


def _used_entries(p: abi.Problem, problem: Problem) -> Tensor | None:
    """Places in the flattened block table."""
    if not p.page_rows or p.device_lengths:
        return None
    pages = torch.tensor([-(-one.keys.stop // p.page_rows) for one in problem.sequences])
    used = torch.arange(p.table_stride) < pages[:, None]
    return used.flatten().nonzero().flatten().to(problem.device)


class Plan:
    def __init__(
        self, declared: Declared, p: abi.Problem, sm_count: int, device: torch.device
    ) -> None:
        self.device = device
        self._declared = declared
        self._problem = describe(p, device)
        admit(p, sm_count, self._problem, declared.features)
        self.rounding_steps = bits_of(declared.steps_on(self._problem))
        self._used_entries = _used_entries(p, self._problem)
        if self._used_entries is not None:
            self._problem = replace(self._problem, page_list=self._used_entries.int())
        self._seed: int = p.drop_seed
        self._values, self._d_v = "k" if p.v_in_k else "v", p.d_v
        self._inputs = inputs_of(p)
        self._lengths = lengths_of(p)
        self._scratch_lengths = scratch_lengths(p, device)
        self._returned = forward_outputs_of(p)
        self._outputs = gradients_of(p, self._inputs) if self._problem.backward else self._returned
        self._graph: Tensor | None = None  # backward's O
        self._kept: Tensors = {}
        self._renewals = itertools.count()
        self._bind({})

    def try_out(self) -> None:
        """Takes every step once, since a kernel's first launch may compile or wait for the GPU."""
        if self._problem.backward:
            runtime.allow_repeated_backward()
        inputs = self._inputs_beside(self._scratch_lengths)
        self._bind(
            {name: one.scratch(self.device) for name, one in inputs.items()} | self._scratch_lengths
        )
        try:
            self._renew()
            self.run()
            overflowed = self._tensors["d_o" if self._problem.backward else self._values]
            if overflowed.dtype == torch.float16:  # as happens now and then in training
                overflowed.fill_(math.inf)
                self.run()
            self._spoil()
            runtime.wait(self.device)
        finally:
            self._graph, self._kept = None, {}
            self._bind({})

    def refresh(self, buffers: abi.Buffers) -> None:
        self._spoil()
        lengths = {name: one for name, one in self._lengths.items() if getattr(buffers, name)}
        self._bind(self._views(self._inputs_beside(lengths) | lengths, buffers))
        self._problem._follow_mask()
        self._renew()

    def run(self) -> None:
        self._kept = {}  # first, so that every launch finds the same memory free
        backward = self._problem.backward
        self._kept = self._backward(self._tensors["d_o"]) if backward else self._forward()

    def collect(self, buffers: abi.Buffers) -> None:
        for name, view in self._views(self._outputs, buffers).items():
            view.copy_(self._kept[name].detach())

    def _inputs_beside(self, lengths: Container[str]) -> dict[str, Layout]:
        return with_packed_new_keys(self._inputs) if "cu_seqlens_new" in lengths else self._inputs

    def _views(self, layouts: dict[str, Layout], buffers: abi.Buffers) -> Tensors:
        return {
            name: one.view(getattr(buffers, name), self.device) for name, one in layouts.items()
        }

    def _bind(self, tensors: Tensors) -> None:
        self._tensors = tensors
        self._leaves = [
            tensor.requires_grad_()
            for name, tensor in tensors.items()
            if "d" + name in self._outputs
        ]
        if self._used_entries is not None and tensors:
            table = tensors["block_table"].flatten()
            torch.index_select(table, 0, self._used_entries, out=self._problem.page_list)
        lengths = self._problem.lengths
        given: dict[str, Any] = {name: tensors.get(name) for name in self._lengths}
        fields: dict[str, Any] = {name: tensors.get(name) for name in _PASSED_ON.split()}
        for index, name in enumerate(("q_scales", "k_scales", "v_scales")):
            fields[name] = tensors[name] * tensors["scales"][index] if name in tensors else None
        self._problem = replace(
            self._problem,
            lengths=lengths and replace(lengths, **given, old_seqlens_k=_old_keys(tensors)),
            mask_tensor=tensors.get("mask"),
            fp8_scales=tensors.get("scales"),
            **fields,
        )

    def _spoil(self) -> None:
        inputs = {tensor.untyped_storage().data_ptr() for tensor in self._tensors.values()}
        with torch.inference_mode():  # the only mode in which every kind of tensor may be written
            for tensor in self._kept.values():
                if tensor.untyped_storage().data_ptr() not in inputs:
                    tensor.fill_(math.nan)
        self._graph, self._kept = None, {}

    def _renew(self) -> None:
        runtime.poison_free_memory(self.device)
        if self._problem.dropout:  # a deterministic backward must meet the same mask again
            runtime.seed(self._seed, self.device)
        if not self._problem.backward:
            return
        # The forward is not timed, so it must not find dO where the last backward had it.
        mirrored = _mirrored(self._tensors["d_o"])
        self._tensors["d_o"].zero_()
        try:
            self._graph = self._forward()["o"]
            require(self._graph.requires_grad, "no backward: autograd does not know how o was made")
            if next(self._renewals) % _RENEWALS_PER_LAYER == 0:
                self._interpose(mirrored)
        finally:
            self._tensors["d_o"].copy_(mirrored.flip(-1))

    def _interpose(self, d_o: Tensor) -> None:
        """What may come before a backward: the next layer's forward, and another loss's backward."""
        names = ("q", self._values)
        self._forward(**{name: _mirrored(self._tensors[name]).requires_grad_() for name in names})
        self._backward(d_o)

    def _forward(self, **others: Tensor) -> Tensors:
        problem, tensors = self._problem, self._tensors | others
        with torch.set_grad_enabled(problem.backward), runtime.determinism(problem.deterministic):
            v = values_in(tensors["k"], self._d_v) if problem.v_in_k else tensors["v"]
            result = self._declared(tensors["q"], tensors["k"], v, problem)
        o, lse = result if isinstance(result, tuple) and len(result) == 2 else (result, None)
        outputs = {"o": self._checked("o", o)}
        if problem.wants_lse:
            require(lse is not None, "the function returns o alone, and not (o, lse)")
            outputs["lse"] = self._checked("lse", lse)
        return outputs

    def _backward(self, d_o: Tensor) -> Tensors:
        assert self._graph is not None
        # Autograd's own thread for the GPU would only add to the host's time.
        with (
            torch.autograd.set_multithreading_enabled(False),
            runtime.determinism(self._problem.deterministic),
        ):
            gradients = torch.autograd.grad(
                self._graph, self._leaves, d_o, retain_graph=True, materialize_grads=True
            )
        return dict(zip(self._outputs, gradients))

    def _checked(self, name: str, tensor: object) -> Tensor:
        if not isinstance(tensor, Tensor):
            raise Misuse(f"returned a {type(tensor).__name__} for {name}; return o or (o, lse)")
        if type(tensor) is not Tensor:  # a lazy one could put its work off until it is copied
            raise Misuse(f"returned a {type(tensor).__name__} for {name}; return a plain Tensor")
        want = self._returned[name]
        if tensor.shape != want.shape:
            axes = ", ".join(("b", "h", "s", "d_v")[: len(want.shape)])
            shape = tuple(tensor.shape)
            raise Misuse(f"returned {name} of shape {shape}; it must be {want.shape}, as {axes}")
        if tensor.dtype != want.dtype:
            raise Misuse(f"returned {name} in {tensor.dtype}; it must be in {want.dtype}")
        if tensor.device != self.device:
            raise Misuse(f"returned {name} on {tensor.device}; it must be on {self.device}")
        return tensor
