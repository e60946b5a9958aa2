#!/usr/bin/env python3
"""Measures fmha_bench.ops against PyTorch's own attention, and saves a real model's tensors."""

import argparse
import inspect
import itertools
import random
import statistics
import time
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import Any

import torch
from fmha_bench import ops
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention as sdpa

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
FLEX_BLOCK = 128
Attend = Callable[[Tensor, Tensor, Tensor], Tensor]  # of 1, heads, tokens, head_dim


def wait() -> None:
    if DEVICE == "cuda":
        torch.cuda.synchronize()


def host(_: argparse.Namespace) -> None:
    """Microseconds to enqueue an eager call that is too small to fill the queue."""
    for tracked in (False, True):
        shape = (1, 8, 128, 64)
        q = torch.randn(shape, dtype=torch.bfloat16, device=DEVICE, requires_grad=tracked)
        rows_first = q.transpose(1, 2).detach().requires_grad_(tracked)
        tokens, starts = rows_first[0], torch.tensor([0, 50, 128], dtype=torch.int32, device=DEVICE)
        dense = (rows_first, rows_first, rows_first)
        packed = (tokens, tokens, tokens, starts, starts, 78, 78)
        calls = {
            "SDPA": partial(sdpa, q, q, q, is_causal=True),
            "SDPA's flash": partial(sdpa, q, q, q, is_causal=True),
            "ops' SDPA": partial(ops.scaled_dot_product_attention, q, q, q, is_causal=True),
            "flash_attn_func": partial(ops.flash_attn_func, *dense, causal=True),
            "flash_attn_varlen_func": partial(ops.flash_attn_varlen_func, *packed, causal=True),
        }
        if not tracked:
            step = (rows_first[:, :1], rows_first, rows_first)
            calls["flash_attn_with_kvcache"] = partial(
                ops.flash_attn_with_kvcache, *step, cache_seqlens=starts[1:2]
            )
        times: dict[str, list[float]] = {name: [] for name in calls}
        for _round, (name, call) in itertools.product(range(31), calls.items()):
            with sdpa_kernel(SDPBackend.FLASH_ATTENTION) if "'s flash" in name else nullcontext():
                wait()
                began = time.perf_counter()
                for _call in range(100):
                    call()
                times[name].append((time.perf_counter() - began) * 1e4)
        for name, own in times.items():
            median, base = statistics.median(own), statistics.median(times["SDPA"])
            print(f"requires_grad={tracked!s:5}  {name:24}{median:7.1f} us  {median / base:.2f}")


def llama(attention: str, seed: int, heads: int, kv_heads: int, layers: int) -> Any:
    import transformers

    torch.manual_seed(seed)
    config = transformers.LlamaConfig(
        vocab_size=256,
        hidden_size=128 * heads,
        intermediate_size=448 * heads,
        num_hidden_layers=layers,
        num_attention_heads=heads,
        num_key_value_heads=kv_heads,
        use_cache=False,
    )
    with torch.device(DEVICE):
        return transformers.AutoModelForCausalLM.from_config(config, attn_implementation=attention)


def draw_lengths(generator: random.Random, tokens: int) -> list[int]:
    """Log-normal, with a median of a sixteenth of the tokens."""
    lengths: list[int] = []
    while (left := tokens - sum(lengths)) > 0:
        lengths.append(min(left, 1 + int(generator.lognormvariate(0, 1) * tokens / 16)))
    return lengths


def positions_of(lengths: list[int]) -> Tensor:
    return torch.cat([torch.arange(length) for length in lengths])[None].to(DEVICE)


def contenders() -> dict[str, Callable[[list[int], Tensor], Attend]]:
    """Each takes a step's lengths and every token's sequence, and returns what its layers call."""
    from torch.nn.attention import flex_attention as flex

    compiled_flex = torch.compile(flex.flex_attention)

    # From the blocks' ends. create_block_mask asks every score, and Inductor takes minutes over its
    # sorts.
    def block_lists(owners: Tensor) -> list[Tensor]:
        first, last = owners[::FLEX_BLOCK], owners[FLEX_BLOCK - 1 :: FLEX_BLOCK]
        full = (last[:, None] == first).tril(-1)
        mixed = (first[:, None] <= last).tril() & ~full
        kinds = torch.stack((mixed, full, mixed.T, full.T))[:, None, None].int()
        lists = kinds.argsort(dim=-1, descending=True, stable=True).int()
        return list(itertools.chain(*zip(kinds.sum(-1, dtype=torch.int32), lists)))

    def ours(lengths: list[int], owners: Tensor) -> Attend:
        numbers = torch.arange(len(lengths) + 1, device=DEVICE)
        starts = torch.searchsorted(owners, numbers, out_int32=True)
        packing = (starts, starts, max(lengths), max(lengths))

        def attend(*inputs: Tensor) -> Tensor:
            q, k, v = (tensor.squeeze(0).transpose(0, 1) for tensor in inputs)
            return ops.flash_attn_varlen_func(q, k, v, *packing, causal=True).transpose(0, 1)[None]

        return attend

    def sdpa_on_a_mask(lengths: list[int], owners: Tensor) -> Attend:
        return partial(sdpa, attn_mask=(owners[:, None] == owners).tril(), enable_gqa=True)

    def sdpa_on_each(lengths: list[int], owners: Tensor) -> Attend:
        def attend(*inputs: Tensor) -> Tensor:
            with sdpa_kernel(SDPBackend.FLASH_ATTENTION):  # cuDNN would plan for each new length
                parts = zip(*(tensor.split(lengths, 2) for tensor in inputs))
                return torch.cat([sdpa(*one, is_causal=True, enable_gqa=True) for one in parts], 2)

        return attend

    def flex_on_blocks(lengths: list[int], owners: Tensor) -> Attend:
        def sees(batch: Tensor, head: Tensor, i: Tensor, j: Tensor) -> Tensor:
            return (owners[i] == owners[j]) & (j <= i)

        blocks = flex.BlockMask((len(owners),) * 2, *block_lists(owners), (FLEX_BLOCK,) * 2, sees)
        return partial(compiled_flex, block_mask=blocks, enable_gqa=True)

    return {
        "ours": ours,
        "SDPA on a mask": sdpa_on_a_mask,
        "SDPA on each sequence": sdpa_on_each,
        "FlexAttention": flex_on_blocks,
    }


class Stopwatch:
    """Sums the GPU's time between every other mark and the next."""

    def __init__(self) -> None:
        self.events: list[Any] = []

    def mark(self, *_: object) -> None:
        self.events.append(torch.cuda.Event(enable_timing=True))
        self.events[-1].record()

    def take_ms(self) -> float:
        wait()
        events, self.events = self.events, []
        return float(sum(a.elapsed_time(b) for a, b in zip(events[::2], events[1::2], strict=True)))


def step(arguments: argparse.Namespace) -> None:
    """Attention's milliseconds, masks included, in a step of four of Llama-3-8B's layers."""
    import transformers

    watch, whole = Stopwatch(), Stopwatch()

    def timed(_: Any, q: Tensor, k: Tensor, v: Tensor, *rest: Any, **more: Any) -> Any:
        inputs = [tensor.view_as(tensor) for tensor in (q, k, v)]
        torch.autograd.graph.register_multi_grad_hook(inputs, watch.mark)
        watch.mark()
        o = more["attend"](*inputs).transpose(1, 2).contiguous()
        watch.mark()
        o.register_hook(watch.mark)
        return o, None

    transformers.AttentionInterface.register("timed", timed)
    model = llama("timed", 0, *arguments.shape).bfloat16()
    ids = torch.randint(256, (1, arguments.tokens), device=DEVICE)
    for name, prepare in contenders().items():
        generator, times = random.Random(0), []
        for _ in range(3 + arguments.steps):
            lengths = draw_lengths(generator, arguments.tokens)
            positions = positions_of(lengths)
            owners = (positions[0] == 0).cumsum(0) - 1
            whole.mark()
            watch.mark()
            attend = prepare(lengths, owners)
            watch.mark()
            model(ids, position_ids=positions, labels=ids, attend=attend).loss.backward()
            whole.mark()
            times.append((watch.take_ms(), whole.take_ms()))
        own, all_of_it = map(statistics.mean, zip(*times[3:]))
        print(f"{name:24}{own:8.2f} ms of {all_of_it:.1f}", flush=True)


def loss(arguments: argparse.Namespace) -> None:
    """Fifty steps of a small Llama on packed bytes of Python's own source, under autocast."""
    ops.register()
    text = torch.tensor(list(inspect.getsource(argparse).encode()), device=DEVICE)
    tokens = arguments.tokens // 4

    def curve(attention: str, seed: int) -> Tensor:
        model = llama(attention, seed, heads=4, kv_heads=2, layers=4)
        optimizer = torch.optim.AdamW(model.parameters(), lr=3e-4)
        generator, losses = random.Random(0), []
        for _ in range(50):
            lengths = draw_lengths(generator, tokens)
            ids = torch.cat([text[generator.randrange(len(text) - n) :][:n] for n in lengths])[None]
            with torch.autocast(DEVICE, torch.bfloat16):
                losses.append(model(ids, position_ids=positions_of(lengths), labels=ids).loss)
            losses[-1].backward()
            optimizer.step()
            optimizer.zero_grad()
        return torch.stack(losses).detach()

    base = curve("sdpa", 0)
    print(f"SDPA's loss falls from {base[0]:.3f} to {base[-1]:.3f}. From that curve:")
    for name, other in (("ours", curve("fmha_bench", 0)), ("SDPA's other seed", curve("sdpa", 1))):
        distance = (other - base).abs()
        print(f"{name:24} mean {distance.mean():.5f}, most {distance.max():.5f}")


def logits(arguments: argparse.Namespace) -> None:
    """A pretrained model in bf16 on a left-padded batch, against itself in float32."""
    import transformers

    ops.register()
    tokenizer = transformers.AutoTokenizer.from_pretrained(arguments.model, padding_side="left")
    tokenizer.pad_token = tokenizer.eos_token
    modules = (random, time, itertools, inspect)
    texts = [str(module.__doc__)[: 100 * 2**n] for n, module in enumerate(modules)]
    batch = tokenizer(texts, padding=True, return_tensors="pt")

    def of(attention: str, dtype: torch.dtype) -> Tensor:
        model = transformers.AutoModelForCausalLM.from_pretrained(
            arguments.model, attn_implementation=attention, dtype=dtype
        )
        with torch.no_grad():
            all_logits = model.to(DEVICE)(**batch.to(DEVICE)).logits
        return all_logits[batch.attention_mask.bool()].float()

    want = of("sdpa", torch.float32)
    print("tokens:", batch.attention_mask.sum(1).tolist())
    for name in ("sdpa", "fmha_bench"):
        error = of(name, torch.bfloat16) - want
        print(
            f"{name:24} rms error {error.square().mean().sqrt():.4f}, most {error.abs().max():.3f}"
        )


def layers(arguments: argparse.Namespace) -> None:
    """Writes Q, K and V of every ninth layer of a pretrained model to layerN.safetensors."""
    import transformers
    from safetensors.torch import save_file

    def saving(module: Any, q: Tensor, k: Tensor, v: Tensor, *rest: Any, **more: Any) -> Any:
        if module.layer_idx % 9 == 0:
            tensors = {name: x.bfloat16().contiguous() for name, x in zip("qkv", (q, k, v))}
            metadata = {"is_causal": "True", "scale": str(more["scaling"])}
            save_file(tensors, f"layer{module.layer_idx}.safetensors", metadata)
        o = sdpa(q, k, v, is_causal=True, scale=more["scaling"], enable_gqa=True)
        return o.transpose(1, 2), None

    transformers.AttentionInterface.register("saving", saving)
    tokenizer = transformers.AutoTokenizer.from_pretrained(arguments.model)
    text = inspect.getsource(argparse)
    batch = tokenizer(text, truncation=True, max_length=arguments.tokens // 4, return_tensors="pt")
    model = transformers.AutoModel.from_pretrained(
        arguments.model, attn_implementation="saving", dtype=torch.float32
    )
    with torch.no_grad():
        model.to(DEVICE)(batch.input_ids.to(DEVICE))


def main() -> None:
    parts = {part.__name__: part for part in (host, step, loss, logits, layers)}
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog="\n".join(f"{name}: {part.__doc__}" for name, part in parts.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("parts", nargs="+", choices=parts)
    parser.add_argument("--tokens", type=int, default=16384, help="of `step`; others take a fourth")
    parser.add_argument("--steps", type=int, default=10, help="that `step` times")
    parser.add_argument(
        "--shape", type=int, nargs=3, default=(32, 8, 4), metavar=("HEADS", "KV_HEADS", "LAYERS")
    )
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    arguments = parser.parse_args()
    if "step" in arguments.parts and DEVICE != "cuda":
        parser.error("step needs a GPU")
    if "step" in arguments.parts and arguments.tokens % FLEX_BLOCK:
        parser.error(f"--tokens={arguments.tokens} must be a multiple of {FLEX_BLOCK} for step")
    for name in arguments.parts:
        print(f"{name}, on {torch.cuda.get_device_name() if DEVICE == 'cuda' else 'the CPU'}:")
        parts[name](arguments)


if __name__ == "__main__":
    main()
