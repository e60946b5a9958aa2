"""fmha_bench.ops under PyTorch's machinery: the compiler, autocast, graphs and streams."""

from collections.abc import Callable
from functools import partial
from typing import Any

from driver import main
from ops_support import OpsTest, Tensor, band, exact, ops, torch


class FirstOperator(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """Keeps the call of one of ours, as `opcheck` takes it."""

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if getattr(function, "namespace", "") == "fmha_bench":
            self.call = (function, args)
        return function(*args, **kwargs or {})


class Operators(OpsTest):
    compiler = "aot_eager"  # Inductor would spend its time in the host's C++ compiler

    def calls(self) -> dict[str, tuple[Callable[..., Tensor], list[Tensor]]]:
        q, k, v = self.qkv()
        starts = (self.ints(0, 9, 37), self.ints(0, 30, 53))
        extras = [self.randn(1, 4, 37, 53, grad=True), self.randn(4, grad=True)]
        cached = [t.detach() for t in (q[:, :2], k, v, k[:, :2].clone(), v[:, :2].clone())]
        return {
            "dense": (
                lambda q, k, v, bias, sinks: ops.flash_attn_func(
                    q, k, v, causal=True, deterministic=True, bias=bias, sinks=sinks
                ),
                [q, k, v, *extras],
            ),
            "packed": (
                lambda q, k, v, *starts: ops.flash_attn_varlen_func(
                    q, k, v, starts[0], starts[1], len(q), len(k), deterministic=True
                ),
                [*(t[0].detach().requires_grad_() for t in (q, k, v)), *starts],
            ),
            "sdpa": (
                partial(ops.scaled_dot_product_attention, enable_gqa=True),
                [*(t.transpose(1, 2).detach() for t in (q, k, v)), self.randn(2, 1, 1, 53) > 0],
            ),
            "append": (
                lambda q, k, v, k_new, v_new, lengths: ops.flash_attn_with_kvcache(
                    q, k, v, k_new, v_new, cache_seqlens=lengths, causal=True
                ),
                [*cached, self.ints(5, 40)],
            ),
        }

    def test_they_pass_opcheck(self) -> None:
        for name, (function, inputs) in self.calls().items():
            with self.subTest(name):
                with FirstOperator() as mode:
                    function(*inputs)
                operator, arguments = mode.call
                leaves = [
                    one.detach().requires_grad_(one.requires_grad) if torch.is_tensor(one) else one
                    for one in arguments
                ]
                results = torch.library.opcheck(operator, leaves)
                self.assertEqual(set(results.values()), {"SUCCESS"})

    def test_they_compile_whole_and_give_what_eager_mode_gives(self) -> None:
        def results(function: Callable[..., Tensor], inputs: list[Tensor]) -> list[Tensor]:
            own = [t.detach().clone().requires_grad_(t.requires_grad) for t in inputs]
            o = function(*own)
            tracked = [t for t in own if t.requires_grad]
            return [o, *own, *(torch.autograd.grad(o, tracked, o.detach()) if tracked else ())]

        for name, (function, inputs) in self.calls().items():
            with self.subTest(name):
                compiled = torch.compile(function, fullgraph=True, backend=self.compiler)
                torch.testing.assert_close(results(compiled, inputs), results(function, inputs))

    def test_a_compiled_append_reaches_a_cache_whose_v_is_in_k(self) -> None:
        def step(k: Tensor, v: Tensor) -> Tensor:
            return ops.flash_attn_with_kvcache(q, k, v, new, new[..., :512], cache_seqlens=lengths)

        q, cache, new = (self.randn(2, s, h, 576) for s, h in ((1, 4), (40, 1), (1, 1)))
        lengths, own = self.ints(5, 30), cache.clone()
        o = torch.compile(step, fullgraph=True, backend=self.compiler)(own, own[..., :512])
        torch.testing.assert_close((o, own), (step(cache, cache[..., :512]), cache))
        torch.testing.assert_close(own[1, 30], new[1, 0])

    def test_one_compiled_graph_serves_all_lengths(self) -> None:
        @torch.compile(fullgraph=True, dynamic=True, backend=self.compiler)  # type: ignore[misc]
        def attend(x: Tensor, starts: Tensor, longest: int) -> Tensor:
            return ops.flash_attn_varlen_func(
                x, x, x, starts, starts, longest, longest, causal=True
            )

        for index, sizes in enumerate(([9, 28], [17, 3, 30])):
            x = self.randn(sum(sizes), 4, 64, grad=True)
            starts = self.ints(0, *sizes).cumsum(0, dtype=torch.int32)
            with torch.compiler.set_stance("fail_on_recompile" if index else "default"):
                o = attend(x, starts, max(sizes))
            seen = torch.block_diag(*(band(n, n, right=0) for n in sizes))
            self.assert_same_function(o, exact(x, x, x, seen)[0], [x])

    def test_autocast_narrows_the_inputs_and_widens_their_gradients(self) -> None:
        inputs = [t.detach().float().requires_grad_() for t in self.qkv()]
        with torch.autocast(self.device, torch.float16):
            o = ops.flash_attn_func(*inputs)
        self.assertEqual(o.dtype, torch.float16)
        self.assert_same_function(o, exact(*inputs)[0], inputs)

    def test_a_checkpoint_drops_the_same_weights_again(self) -> None:
        from torch.utils.checkpoint import checkpoint

        inputs = self.qkv()
        attend = partial(ops.flash_attn_func, dropout_p=0.5, deterministic=True)
        gradients = []
        for function in (attend, partial(checkpoint, attend, use_reentrant=False)):
            torch.manual_seed(3)
            gradients.append(torch.autograd.grad(function(*inputs).sum(), inputs))
        torch.testing.assert_close(*gradients, rtol=0, atol=0)

    def test_meta_tensors_and_the_profiler_meet_the_operator(self) -> None:
        q, k, v = self.qkv(d_v=32)
        o = ops.flash_attn_func(q.to("meta"), k.to("meta"), v.to("meta"))
        self.assertEqual((o.shape, o.device.type), ((2, 37, 4, 32), "meta"))
        with torch.autograd.profiler.profile() as profile:
            ops.flash_attn_func(q, k, v).sum().backward()
        names = {event.name for event in profile.function_events}
        self.assertLessEqual({"fmha_bench::attention", "fmha_bench::attention_backward"}, names)

    def test_the_hook_replaces_pytorchs_flash_attention_until_it_is_restored(self) -> None:
        inputs = self.qkv()
        heads_first = [t.transpose(1, 2) for t in inputs]
        flash = torch.ops.aten._scaled_dot_product_flash_attention
        ops.register(sdpa=True)
        try:
            o = flash(*heads_first, is_causal=True)[0].transpose(1, 2)
            self.assertTrue(torch.equal(o, ops.flash_attn_func(*inputs, causal=True, num_splits=0)))
            self.assert_same_function(o, exact(*inputs, band(37, 53, right=0))[0], inputs)
            pair = []
            for attend in (flash, self.our_sdpa()):
                torch.manual_seed(3)
                o = attend(*heads_first, dropout_p=0.5)
                o = o[0] if attend is flash else o
                pair.append((o, torch.autograd.grad(o.sum(), inputs[2])))
            torch.testing.assert_close(*pair)
        finally:
            torch.nn.attention.restore_flash_attention_impl()
        self.assertTrue(torch.backends.cuda.cudnn_sdp_enabled())
        self.assertFalse(flash.default.has_kernel_for_dispatch_key(torch._C.DispatchKey.CPU))

    def our_sdpa(self) -> Callable[..., Tensor]:
        return partial(ops.scaled_dot_product_attention, enable_gqa=True)


class GpuOperators(Operators):
    gpu = True
    compiler = "inductor"

    def test_pytorchs_own_sdpa_runs_our_kernels_under_the_hook(self) -> None:
        inputs = [t.transpose(1, 2) for t in self.qkv(64, 64)]
        sdpa = partial(torch.nn.functional.scaled_dot_product_attention, enable_gqa=True)
        ops.register(sdpa=True)
        self.addCleanup(torch.nn.attention.restore_flash_attention_impl)
        pair = []
        for attend in (sdpa, self.our_sdpa()):
            torch.manual_seed(3)  # no other kernel would drop the same weights
            o = attend(*inputs, dropout_p=0.5, is_causal=True)
            pair.append((o, torch.autograd.grad(o.sum(), inputs[2])))
        torch.testing.assert_close(*pair)
        compiled = torch.compile(lambda *inputs: sdpa(*inputs), fullgraph=True)
        self.assert_same_function(compiled(*inputs), sdpa(*(t.double() for t in inputs)), inputs)

    def test_no_call_waits_for_the_device(self) -> None:
        calls = self.calls()
        cached = calls["append"][1]
        padding, table = self.ints(1, 2), self.randn(64, 16)
        rare = partial(ops.flash_attn_with_kvcache, rotary_cos=table, rotary_sin=table)
        calls["leftpad"] = (
            lambda *t: rare(*t[:5], cache_seqlens=t[5], cache_leftpad=padding),
            cached,
        )
        for name, (function, inputs) in calls.items():
            with self.subTest(name):
                for _ in range(2):  # the first loads the kernels
                    torch.cuda.synchronize()
                    torch.cuda._sleep(200_000_000)
                    slept = torch.cuda.Event()
                    slept.record()
                    o = function(*inputs)
                    if o.requires_grad:
                        torch.autograd.grad(o, inputs[0], o)
                self.assertFalse(slept.query())

    def test_work_goes_to_the_current_stream(self) -> None:
        q, k, v = (t.detach() for t in self.qkv())
        want = ops.flash_attn_func(q, k, v)
        late = torch.zeros_like(q)
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.cuda._sleep(50_000_000)
            o = ops.flash_attn_func(late.copy_(q), k, v)
        torch.cuda.synchronize()
        self.assertTrue(torch.equal(o, want))

    def test_a_graph_replays_on_new_lengths_and_with_new_dropout(self) -> None:
        x, d_o = self.randn(300, 4, 64, grad=True), self.randn(300, 4, 64)
        starts = self.ints(0, 100, 200, 300)
        attend = partial(ops.flash_attn_varlen_func, x, x, x, starts, starts, 256, 256, causal=True)

        def step() -> tuple[Tensor, ...]:
            o = attend()
            return o.detach(), *torch.autograd.grad(o, x, d_o), attend(dropout_p=0.5).detach()

        step()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            o, dx, dropped = step()
        for sizes in ([256, 0, 44], [1, 170, 129]):
            starts.copy_(self.ints(0, *sizes).cumsum(0))
            graph.replay()
            before = dropped.clone()
            graph.replay()
            self.assertFalse(torch.equal(dropped, before))
            want = exact(x, x, x, torch.block_diag(*(band(n, n, right=0) for n in sizes)))[0]
            self.assert_near(o, want)
            self.assert_near(dx, torch.autograd.grad(want, x, d_o.double())[0], roundings=6)
            del want

    def test_a_margin_of_sms_and_lengths_on_the_gpu(self) -> None:
        inputs = self.qkv()
        o = ops.flash_attn_func(*inputs, sm_margin=8)
        self.assert_same_function(o, exact(*inputs)[0], inputs)
        attend = partial(ops.flash_attn_func, *inputs)
        self.refuses(ValueError, "^sm_margin=999", lambda: attend(sm_margin=999))
        self.refuses(TypeError, "would wait", lambda: attend(window_size=self.ints(1, 2)))


if __name__ == "__main__":
    main()
