"""Records a model's attention calls as a suite for `fmha_bench -config=`."""

import hashlib
import json
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from torch.nn import functional

from .._declaration import Unsupported
from ._call import Options, Tensors
from ._cases import case_of
from ._operators import APPEND, ATTENTION, call_in
from ._sdpa import sdpa_call

_MOST_BYTES = 1_000_000  # the executable reads a suite of up to 1 MiB


@contextmanager
def record(suite: str | os.PathLike[str], tensors: bool = False) -> Iterator[None]:
    """Writes each distinct attention call within it, by SDPA or these operators, as a case.

    Masks go to files for `-load`, in a folder named as the suite. With `tensors`, so do all inputs
    of a case's first call. It sees the calling thread in eager mode, and waits for the device.
    """
    recorder = _Recorder(Path(suite).absolute(), tensors)
    recorder.write()  # a bad path fails before the model runs
    try:
        with recorder:
            yield
    finally:
        recorder.write()
    if recorder.left_out:
        reasons = "; ".join(sorted(set(recorder.left_out)))
        warnings.warn(f"{suite} lacks {len(recorder.left_out)} calls: {reasons}", stacklevel=3)
    elif not recorder.calls:
        warnings.warn(f"{suite} is empty: no attention call was seen", stacklevel=3)


class _Recorder(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    def __init__(self, suite: Path, with_inputs: bool) -> None:
        super().__init__()
        self.suite = suite
        self.with_inputs = with_inputs
        self.lines: dict[str, str] = {}  # of the suite, by what tells their cases apart
        self.calls = 0
        self.left_out: list[str] = []

    def __torch_function__(
        self, function: Any, types: Any, arguments: Any = (), keywords: Any = None
    ) -> Any:
        keywords = keywords or {}
        if function is functional.multi_head_attention_forward:
            # A mode does not see into a function that it is given.
            inner = functional.scaled_dot_product_attention

            def seen(*arguments: Any, **keywords: Any) -> Any:
                return self.__torch_function__(inner, types, arguments, keywords)

            with mock.patch.object(functional, "scaled_dot_product_attention", seen):
                return function(*arguments, **keywords)
        result = function(*arguments, **keywords)  # first, so that only valid calls are read
        if function is torch._C._nn.scaled_dot_product_attention:
            self.add(*sdpa_call(*arguments, **keywords)[:2], result.dtype)
        elif function is ATTENTION or function is APPEND:
            self.add(*call_in(arguments), arguments[0].dtype)
        return result

    def add(self, tensors: Tensors, options: Options, dtype: torch.dtype) -> None:
        self.calls += 1
        try:
            case = case_of(tensors, options, dtype, self.with_inputs)
        except Unsupported as reason:
            self.left_out.append(str(reason))
            return
        identity = json.dumps(case.lengths | case.flags) + _digest(case.files.get("attn_mask"))
        if identity in self.lines:
            return
        if sum(map(len, self.lines.values())) + len(identity) > _MOST_BYTES:
            self.left_out.append("it is full")
            return
        self.lines[identity] = json.dumps(case.line(self.save(case.files) if case.files else ""))

    def save(self, files: Tensors) -> str:
        from safetensors.torch import save_file

        folder = self.suite.with_name(self.suite.stem + "_tensors")
        folder.mkdir(exist_ok=True)
        path = folder / f"{len(self.lines)}.safetensors"
        copies = {name: t.detach().to("cpu", copy=True).contiguous() for name, t in files.items()}
        save_file(copies, path)
        return str(path)

    def write(self) -> None:
        description = json.dumps(f"{len(self.lines)} cases from {self.calls} recorded calls")
        cases = ",\n".join(self.lines.values())
        self.suite.write_text(f'{{"description": {description}, "cases": [\n{cases}\n]}}\n')


def _digest(mask: torch.Tensor | None) -> str:
    return "" if mask is None else hashlib.sha256(mask.cpu().contiguous().numpy()).hexdigest()
