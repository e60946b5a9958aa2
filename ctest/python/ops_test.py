"""The functions of fmha_bench.ops keep their models' conventions, and refuse what does not fit."""

from collections.abc import Callable
from functools import partial
from itertools import product
from typing import Any

from driver import HERE, main
from ops_support import OpsTest, Tensor, band, exact, ops, torch

E4M3 = torch.float8_e4m3fn


class Flash(OpsTest):
    def test_masks_are_aligned_bottom_right_and_causal_overrides_the_right_limit(self) -> None:
        for (s, s_k), (left, right), causal in product(
            ((37, 53), (53, 37)), ((-1, -1), (9, 4)), (False, True)
        ):
            with self.subTest(s=s, left=left, causal=causal):
                inputs = self.qkv(s, s_k)
                o, lse = ops.flash_attn_func(
                    *inputs, 0.2, causal, window_size=(left, right), return_attn_probs=True
                )
                want = exact(*inputs, band(s, s_k, left, 0 if causal else right), scale=0.2)
                self.assertTrue(o.is_contiguous())
                self.assertFalse(lse.requires_grad)
                self.assert_near(lse, want[1])
                self.assert_same_function(o, want[0], inputs)

    def test_a_plan_follows_new_lengths_in_the_same_tensors(self) -> None:
        q, k, v = (t[0] for t in self.qkv(50, 50))
        for cuts in ((0, 20, 20, 50), (0, 1, 40, 50)):
            starts = self.ints(*cuts)
            o, lse = ops.flash_attn_varlen_func(
                q, k, v, starts, starts, 39, 39, causal=True, return_attn_probs=True
            )
            sizes = starts.diff().tolist()
            want = exact(q, k, v, torch.block_diag(*(band(n, n, right=0) for n in sizes)))
            self.assert_near(lse, want[1])
            self.assert_same_function(o, want[0], (q, k, v))

    def test_any_strides_and_starts_are_taken(self) -> None:
        views: dict[str, Callable[[], Tensor]] = {
            "heads outside": lambda: self.randn(2, 4, 37, 64).transpose(1, 2),
            "rows outside": lambda: self.randn(37, 2, 4, 64).transpose(0, 1),
            "part of a projection": lambda: self.randn(2, 37, 12, 64)[:, :, 4:8],
            "one head repeated": lambda: self.randn(2, 37, 1, 64).expand(-1, -1, 4, -1),
            "by columns": lambda: self.randn(2, 64, 4, 37).transpose(1, 3),
            "odd strides": lambda: self.randn(2, 37, 4, 65)[..., :64],
            "an odd start": lambda: self.randn(2, 37, 4, 72)[..., 1:65],
        }
        for name, view in views.items():
            with self.subTest(name):
                inputs = [view().requires_grad_() for _ in "qkv"]
                self.assert_same_function(ops.flash_attn_func(*inputs), exact(*inputs)[0], inputs)

    def test_the_gradient_of_a_sum_has_no_strides(self) -> None:
        inputs = self.qkv()
        (got,) = torch.autograd.grad(ops.flash_attn_func(*inputs).sum(), inputs[2])
        self.assert_near(got, torch.autograd.grad(exact(*inputs)[0].sum(), inputs[2])[0])

    def test_odd_head_dims_are_padded_and_a_wide_v_is_sliced(self) -> None:
        for d, d_v in ((59, 59), (64, 320)):
            with self.subTest(d=d, d_v=d_v):
                inputs = self.qkv(d=d, d_v=d_v)
                self.assert_same_function(ops.flash_attn_func(*inputs), exact(*inputs)[0], inputs)

    def test_a_broadcast_bias_and_sinks_get_their_gradients(self) -> None:
        for shape in ((2, 4, 37, 53), (1, 4, 37, 53), (2, 1, 1, 53)):
            with self.subTest(shape):
                inputs = [*self.qkv(), self.randn(*shape, grad=True), self.randn(4, grad=True)]
                q, k, v, bias, sinks = inputs
                o = ops.flash_attn_func(q, k, v, bias=bias, sinks=sinks)
                self.assert_same_function(o, exact(q, k, v, None, bias, sinks)[0], inputs)

    def test_dropout_follows_the_generator_and_backward_drops_the_same_weights(self) -> None:
        q, k, _ = self.qkv(64, 64)
        one_hot = torch.eye(64).to(q)[None, :, None].repeat(2, 1, 2, 1).requires_grad_()
        torch.manual_seed(1)
        weights, other = (ops.flash_attn_func(q, k, one_hot, dropout_p=0.25) for _ in range(2))
        torch.manual_seed(1)
        self.assertTrue(torch.equal(weights, ops.flash_attn_func(q, k, one_hot, dropout_p=0.25)))
        self.assertFalse(torch.equal(weights, other))
        self.assertAlmostEqual((weights == 0).float().mean().item(), 0.25, delta=0.01)
        self.assert_same_function(weights, exact(q, k, one_hot)[0] * (weights != 0) / 0.75, (q, k))

    def test_a_descale_that_is_left_out_is_one(self) -> None:
        q, k, v = (t.detach().to(E4M3) for t in self.qkv())
        scales = self.randn(2, 2, dtype=torch.float32).abs() + 0.5
        o = ops.flash_attn_func(q, k, v, v_descale=scales)
        self.assertEqual(o.dtype, torch.bfloat16)
        # P may be rounded to e4m3, whose step is 16 of bf16's.
        self.assert_near(o, exact(q, k, v.double() * scales[:, None, :, None])[0], roundings=32)

    def test_packed_qkv_has_two_forms(self) -> None:
        qkv = self.randn(2, 37, 3, 4, 64, grad=True)
        want = exact(*qkv.unbind(2))[0]
        self.assert_same_function(ops.flash_attn_qkvpacked_func(qkv), want, [qkv])
        heads = qkv.flatten(2, 3)
        want = exact(*heads.split((8, 2, 2), 2))[0]
        self.assert_near(ops.flash_attn_qkvpacked_func(heads, num_heads_q=8), want)

    def test_parts_of_the_keys_combine_to_the_whole(self) -> None:
        q, k, v = self.qkv()
        parts = [
            ops.flash_attn_func(q, k[:, keys], v[:, keys], return_attn_probs=True)
            for keys in (slice(0, 20), slice(20, 20), slice(20, 53))
        ]
        outputs, sums = map(torch.stack, zip(*parts))
        self.refuses(
            ops.Unsupported,
            "no backward",
            lambda: ops.flash_attn_combine(outputs, sums.mT),
        )
        o, lse = ops.flash_attn_combine(outputs.detach().float(), sums.mT, out_dtype=q.dtype)
        self.assert_near(o, exact(q, k, v)[0])
        self.assert_near(lse.mT, exact(q, k, v)[1])


def rotated(x: Tensor, angles: Tensor, interleaved: bool) -> Tensor:
    """Of (rows, heads, head_dim), by complex multiplication."""
    pairs = angles.shape[-1]
    order = torch.arange(2 * pairs)
    order = order if interleaved else order.view(2, pairs).T.flatten()
    result = x.double()
    turned = torch.view_as_complex(result[..., order].unflatten(-1, (pairs, 2))) * angles[:, None]
    result[..., order] = torch.view_as_real(turned).flatten(-2)
    return result.to(x.dtype)


class Cache(OpsTest):
    def test_each_kind_of_cache_is_appended_to_and_read(self) -> None:
        for case in product((0, 1, 8), (False, True), (False, True), ("", "own", "given")):
            with self.subTest(**dict(zip(("page", "packed", "leftpad", "positions"), case))):
                self.check_step(*case)

    def check_step(self, page: int, packed: bool, leftpad: bool, positions: str) -> None:
        room, slots, old, first = 48, [3, 0, 2], [5, 40, 17], [2, 0, 9] if leftpad else [0, 0, 0]
        counts, causal, interleaved = [4, 1, 2] if packed else [4] * 3, page != 1, page != 8
        q, k, v = ([self.randn(n, heads, 64) for n in counts] for heads in (4, 2, 2))
        caches = [self.randn(4 * room // (page or room), page or room, 2, 64) for _ in "kv"]
        table = torch.randperm(len(caches[0])).view(4, -1).to(self.device) if page else None

        def by_slot(cache: Tensor) -> Tensor:
            return cache.clone() if table is None else cache[table].flatten(1, 2)

        options: dict[str, Any] = {"causal": causal, "cache_batch_idx": self.ints(*slots)}
        options["page_table"] = None if table is None else table.int()
        options["cache_leftpad"] = self.ints(*first) if leftpad else None
        if packed:
            starts = self.ints(0, 4, 5, 7)
            options.update(cu_seqlens_q=starts, cu_seqlens_k_new=starts, max_seqlen_q=4)
        at = [30, 2, 11] if positions == "given" else old
        angles = self.randn(room, 16, dtype=torch.float32)
        cos, sin = angles.cos().half(), angles.sin().half()
        turns = torch.complex(cos.double(), sin.double())
        if positions:
            options.update(rotary_cos=cos, rotary_sin=sin, rotary_interleaved=interleaved)
            options["rotary_seqlens"] = self.ints(*at) if positions == "given" else None

        keys, values = map(by_slot, caches)
        want = []
        for n, (slot, count) in enumerate(zip(slots, counts)):
            own_q, own_k, end = q[n], k[n], old[n] + count
            if positions:
                own_k = rotated(own_k, turns[at[n] : at[n] + count], interleaved)
                own_q = rotated(own_q, turns[at[n] : at[n] + (count if causal else 1)], interleaved)
            keys[slot, old[n] : end], values[slot, old[n] : end] = own_k, v[n]
            seen = band(count, end - first[n], right=0 if causal else -1)
            rows = slice(first[n], end)
            want.append(exact(own_q, keys[slot, rows], values[slot, rows], seen)[0])

        join = torch.cat if packed else torch.stack
        versions = [cache._version for cache in caches]
        o = ops.flash_attn_with_kvcache(
            join(q),
            caches[0],
            caches[1],
            join(k),
            join(v),
            cache_seqlens=self.ints(*old),
            **options,
        )
        self.assert_near(o, join(want))
        self.assert_near(by_slot(caches[0]), keys, roundings=2 if positions else 0)
        self.assertTrue(torch.equal(by_slot(caches[1]), values))
        self.assertTrue(all(cache._version > was for cache, was in zip(caches, versions)))

    def test_a_cache_made_in_inference_mode_is_appended_to(self) -> None:
        with torch.inference_mode():
            q, k, v = (t.clone() for t in self.qkv(1))
            new = self.randn(2, 1, 2, 64)
            o = ops.flash_attn_with_kvcache(q, k, v, new, new, cache_seqlens=0)
            self.assertTrue(torch.equal(o, new.repeat_interleave(2, 2)))

    def test_one_length_serves_all_and_an_fp8_cache_has_its_scales(self) -> None:
        q, k, v = (t.detach() for t in self.qkv(2))
        k, v, scales = k.to(E4M3), v.to(E4M3), self.randn(2, 2, dtype=torch.float32).abs() + 0.5
        o = ops.flash_attn_with_kvcache(q, k, v, cache_seqlens=30, k_descale=scales)
        self.assert_near(o, exact(q, k[:, :30].double() * scales[:, None, :, None], v[:, :30])[0])


class Latent(OpsTest):
    def test_qv_meets_v_and_all_get_their_gradients(self) -> None:
        q, k, v = self.qkv(d_v=128)
        qv = self.randn(2, 37, 4, 128, grad=True)
        want = exact(torch.cat((q, qv), -1), torch.cat((k, v), -1), v)[0]
        self.assert_same_function(ops.flash_attn_func(q, k, v, qv=qv), want, (q, k, v, qv))

    def test_qv_appends_to_caches_that_are_one_tensor_or_two(self) -> None:
        for layout in ("one", "two", "one, with RoPE"):
            with self.subTest(layout):
                rows = self.randn(2, 24, 1, 576)
                v, k = (t.clone() if layout == "two" else t for t in rows.split((512, 64), -1))
                q, qv = self.randn(2, 1, 8, 64), self.randn(2, 1, 8, 512)
                new_k, new_v = self.randn(2, 1, 1, 64), self.randn(2, 1, 1, 512)
                rope, sign = {}, 1
                if "RoPE" in layout:  # half a turn at every position
                    cos = -torch.ones(24, 32).to(q)
                    rope, sign = {"rotary_cos": cos, "rotary_sin": 0 * cos}, -1
                want = rows.clone()
                want[:, 20:21] = torch.cat((new_v, sign * new_k), -1)
                o = ops.flash_attn_with_kvcache(q, k, v, new_k, new_v, qv, cache_seqlens=20, **rope)
                self.assertTrue(torch.equal(torch.cat((v, k), -1), want))
                queries = torch.cat((qv, sign * q), -1)
                self.assert_near(o, exact(queries, want[:, :21], want[:, :21, :, :512])[0])

    def test_a_v_without_the_scale_of_its_k_is_not_in_it(self) -> None:
        from fmha_bench.ops._call import has_v_in_k

        for d in (64, 576):
            k = self.randn(1, 4, 1, d)
            self.assertEqual(has_v_in_k({"k": k, "v": k}), d == 576)
            self.assertFalse(has_v_in_k({"k": k, "v": k, "k_descale": self.randn(1, 1)}))

    def test_rope_turns_a_v_in_k_with_it_and_never_turns_qv(self) -> None:
        q, new, cos = self.randn(1, 1, 2, 576), self.randn(1, 1, 1, 576), -torch.ones(9, 32)
        rope = {"rotary_cos": cos.to(q), "rotary_sin": 0 * cos.to(q), "cache_seqlens": 3}
        for positions in (None, self.ints(5)):
            k = self.randn(1, 9, 1, 576)
            caches, rows = (k, k[..., :512]), (new, new[..., :512])
            ops.flash_attn_with_kvcache(q, *caches, *rows, rotary_seqlens=positions, **rope)
            self.assertTrue(torch.equal(k[:, 3:4], torch.cat((-new[..., :64], new[..., 64:]), -1)))
        narrow = (q[..., :32], k[..., :32], k[..., 32:96], new[..., :32], new[..., 32:96])
        attend = partial(ops.flash_attn_with_kvcache, *narrow, qv=q[..., :64], **rope)
        self.refuses(ValueError, "q has only 16 pairs", attend)

    def test_v_counts_as_a_part_of_k_only_where_it_is_one(self) -> None:
        q, k, other = self.qkv(3, 20, d=576)
        for source in (k, other, k):
            v = source[..., :512]
            inputs = (q, k) if source is k else (q, k, other)
            self.assert_same_function(ops.flash_attn_func(q, k, v), exact(q, k, v)[0], inputs)

    def test_each_query_sees_its_list_of_keys(self) -> None:
        inputs = self.qkv()
        indices = torch.rand(2, 2, 37, 53).argsort(-1)[..., :9]
        indices[..., 3] = -1
        seen = torch.zeros(2, 2, 37, 54, dtype=torch.bool).scatter(-1, indices % 54, True)[..., :53]
        o = ops.flash_attn_func(*inputs, causal=True, indices=indices.to(self.device, torch.int32))
        want = exact(*inputs, seen.repeat_interleave(2, 1) & band(37, 53, right=0))[0]
        self.assert_same_function(o, want, inputs)


class Sdpa(OpsTest):
    def check(self, shapes: list[tuple[int, ...]], mask: Any = None, **options: Any) -> None:
        q, k, v = inputs = [self.randn(*shape, 64, grad=True) for shape in shapes]
        o = ops.scaled_dot_product_attention(q, k, v, mask, **options)
        if type(mask) is Tensor and mask.is_floating_point():
            mask = mask.half().double()
        wide = [tensor.double() for tensor in inputs]
        want = torch.nn.functional.scaled_dot_product_attention(*wide, mask, **options)
        self.assert_same_function(o, want, inputs)

    def test_it_agrees_with_pytorchs_on_masks(self) -> None:
        from torch.nn.attention.bias import causal_lower_right, causal_upper_left

        shapes: list[tuple[int, ...]] = [(2, 4, 37), (2, 2, 53), (2, 2, 53)]
        self.check(shapes, is_causal=True, scale=0.3, enable_gqa=True)
        for bias in (causal_lower_right, causal_upper_left):
            self.check(shapes, bias(37, 53), enable_gqa=True)
        for shape in ((37, 53), (2, 1, 1, 53), (4, 37, 53), (2, 4, 37, 1)):
            with self.subTest(shape):
                values = self.randn(*shape, dtype=torch.float32)
                self.check(shapes, values > -1, enable_gqa=True)
                self.check(shapes, values, enable_gqa=True)
        aligned_row = self.randn(2, 1, 1, 64, dtype=torch.float32)
        self.check([(2, 4, 137), (2, 4, 64), (2, 4, 64)], aligned_row)

    def test_it_agrees_with_pytorchs_on_batch_axes(self) -> None:
        self.check([(37,), (53,), (53,)])
        self.check([(4, 37), (4, 53), (4, 53)], is_causal=True)
        self.check([(2, 4, 37), (1, 1, 53), (1, 1, 53)])
        self.check([(3, 2, 4, 37), (2, 4, 53), (3, 1, 4, 53)], self.randn(3, 1, 1, 37, 53) > -1)

    def test_the_output_is_laid_out_as_the_query(self) -> None:
        for q in (self.randn(2, 4, 37, 64), self.randn(2, 37, 4, 64).transpose(1, 2)):
            self.assertEqual(ops.scaled_dot_product_attention(q, q, q).stride(), q.stride())


class Refusals(OpsTest):
    def test_a_wrong_tensor_is_named(self) -> None:
        q, k, v = self.qkv()
        attend = partial(ops.flash_attn_func, q=q, k=k, v=v)
        for error, pattern, changes in (
            (TypeError, "^q has dtype torch.float32; use .*autocast", {"q": q.float()}),
            (TypeError, "^v has dtype torch.bfloat16; use torch.float16$", {"v": v.bfloat16()}),
            (TypeError, "^q is a list", {"q": [1]}),
            (TypeError, "^mask has dtype", {"mask": q}),
            (TypeError, "^k_descale is for fp8", {"k_descale": q.float()}),
            (ValueError, "^k is on meta; move it to ", {"k": k.to("meta")}),
            (ValueError, r"^q has shape \(37, 4, 64\); it must be \(batch, ", {"q": q[0]}),
            (ValueError, r"^k has shape .*\(batch = 2, .*head_dim = 64", {"k": k[..., :32]}),
            (ValueError, "^v has shape .*seqlen = 53", {"v": v[:, 1:]}),
            (ValueError, "^k has 2 heads; they must divide the 3 of q", {"q": q[:, :, :3]}),
            (ValueError, "^bias has shape .*keys = 53", {"bias": self.randn(2, 4, 37, 52)}),
            (ValueError, "^sinks has shape .*heads = 4", {"sinks": self.randn(2)}),
            (ops.Unsupported, "^alibi_slopes get no", {"alibi_slopes": q[0, 0, :, 0].float()}),
            (ValueError, r"^qv has shape .* must be \(2, 37, 4, 64\)", {"qv": q[:, 1:]}),
            (ValueError, "^indices has shape .*queries = 37", {"indices": self.ints([[[0]]])}),
            (ops.Unsupported, "d=584", dict(zip("qkv", self.qkv(d=584, d_v=64)))),
        ):
            self.refuses(error, pattern, partial(attend, **changes))

    def test_a_wrong_option_is_named(self) -> None:
        attend = partial(ops.flash_attn_func, *self.qkv())
        for error, pattern, changes in (
            (TypeError, "'dropout'; the extra ones are .*dropout_p", {"dropout": 0.1}),
            (TypeError, "^softmax_scale is a Tensor", {"softmax_scale": torch.ones(())}),
            (TypeError, "^attention_chunk=2.5 must be an integer", {"attention_chunk": 2.5}),
            (ValueError, "^softcap=-1.0 must be", {"softcap": -1.0}),
            (ValueError, "^dropout_p=1.0 must be below 1", {"dropout_p": 1.0}),
            (ValueError, "^window_size=.* must be a pair", {"window_size": (1,)}),
            (ValueError, "^pattern='tree' needs a mask", {"pattern": "tree"}),
            (ValueError, "^pattern_sizes=.* 1 numbers", {"pattern": "prefix"}),
        ):
            self.refuses(error, pattern, partial(attend, **changes))

    def test_wrong_lengths_and_caches_are_named(self) -> None:
        q, k, v = (t.detach() for t in self.qkv())
        starts = self.ints(0, 9, 37)
        packed = partial(ops.flash_attn_varlen_func, q[0], k[0], v[0], starts)
        self.refuses(TypeError, "^cu_seqlens_k has dtype", lambda: packed(starts.long(), 9, 9))
        self.refuses(ValueError, "^cu_seqlens_k has shape", lambda: packed(starts[1:], 9, 9))
        step = partial(ops.flash_attn_with_kvcache, q, k_cache=k, v_cache=v, cache_seqlens=4)
        by_columns = k.mT.contiguous().mT
        for error, pattern, changes in (
            (ValueError, "^k needs v$", {"k": k[:, :1]}),
            (ValueError, "^k needs cache_seqlens", {"k": k, "v": v, "cache_seqlens": None}),
            (ValueError, "^v has shape .*seqlen = 1", {"k": k[:, :1], "v": v[:, :2]}),
            (ValueError, "^cache_seqlens has shape", {"cache_seqlens": starts}),
            (ValueError, "^cache_leftpad has shape", {"cache_leftpad": starts}),
            (ValueError, "^page_table has shape", {"page_table": starts[None]}),
            (ValueError, "^k_cache has strides .* not copied", {"k_cache": by_columns}),
            (ops.Unsupported, "^scheduler_metadata", {"scheduler_metadata": starts}),
        ):
            self.refuses(error, pattern, partial(step, **changes))

    def test_sdpas_arguments_have_their_own_names(self) -> None:
        q, k, v = (t.transpose(1, 2) for t in self.qkv())
        attend = partial(ops.scaled_dot_product_attention, q, k)
        self.refuses(ValueError, "set enable_gqa=True", lambda: attend(v))
        self.refuses(TypeError, "^value has dtype", lambda: attend(v.float(), enable_gqa=True))
        self.refuses(ValueError, "^attn_mask has shape", lambda: attend(v, q > 0, enable_gqa=True))

    def test_gradients_that_do_not_exist_raise(self) -> None:
        q, k, v = self.qkv()
        o = ops.flash_attn_with_kvcache(q, k, v, cache_seqlens=9)
        self.refuses(ops.Unsupported, "no backward", o.sum().backward)
        caches = (k.detach(), v.detach())
        o = ops.flash_attn_with_kvcache(q, *caches, k[:, :1], v[:, :1], cache_seqlens=9)
        self.refuses(RuntimeError, "no autograd formula", o.sum().backward)
        (dq,) = torch.autograd.grad(
            ops.flash_attn_func(q, k, v).square().sum(), q, create_graph=True
        )
        self.refuses(RuntimeError, "differentiate twice", dq.sum().backward)
        with torch.autograd.forward_ad.dual_level():
            dual = torch.autograd.forward_ad.make_dual(q.detach(), q.detach())
            self.refuses(
                ops.Unsupported,
                "^q has a tan",
                lambda: ops.flash_attn_func(dual, *caches),
            )


class Ops(Flash, Cache, Latent, Sdpa, Refusals):
    def test_the_executable_passes_each_feature(self) -> None:
        run = self.bench(f"-config={HERE / 'ops.json'} -isolate=0", ["py:ops"])
        self.expect(run, "ops", "pass")


class GpuOps(Ops):
    gpu = True


if __name__ == "__main__":
    main()
