"""Each function gathers a family of operators, as one graph is much quicker than many."""

from math import inf, nan

import pytest
from helpers.torch_oracle import F, agrees, assert_same, compiled, nn, randn, torch

import einloom as el
from einloom import graph
from einloom.plan import scatters

EDGES = torch.tensor([0.0, -0.0, 0.5, -1.5, 2.5, 30, -30, inf, -inf, nan])


def test_functions_at_the_edges_of_floats():
    def function(x):
        unary = torch.sign, torch.round, torch.rsqrt, torch.sigmoid, F.relu, F.elu, F.hardtanh
        y = x[:, None]
        binary = x.maximum(y), x.fmin(y), x % y, x.clamp(y, y + 1), x**-0.5, x**3, x >= y
        return [f(x) for f in unary], binary, x.argmax(), x[:-1].min(0), x.sort(descending=True)

    agrees(function, EDGES)


def test_types_are_promoted_as_in_pytorch():
    def function(flag, small, whole, half, brain, scalar):
        return (
            *(flag + flag, flag + 1, flag.sum(), small + 200, small < -1, small / 2, small.sqrt()),
            *(whole // -3, whole.fmod(3), whole.div(2, rounding_mode="trunc"), 2**whole),
            *(whole * half, half * scalar, brain + half, brain * 0.1, whole > 1.5, small.cumsum(0)),
            *(torch.where(flag, whole, 0.5), torch.add(whole, small, alpha=2), scalar + 1),
        )

    whole = torch.tensor([-7, -1, 0, 2, 9])
    halves = randn(5).half(), randn(5).bfloat16()
    args = whole > 0, whole.to(torch.uint8), whole, *halves, torch.tensor(1.5).double()
    agrees(function, *args, tolerance=1e-2)


def test_numbers_are_rounded_to_16_bits_where_pytorch_does_that():
    def function(x):
        return x + 0.3, x % 0.3, x.fmod(0.3), x * 0.3, x / 3, x.div(0.3, rounding_mode="trunc")

    agrees(function, (randn(256) * 20).bfloat16(), tolerance=0)


def test_a_scale_comes_first_where_it_does_in_pytorch():
    def function(x, large, small):
        return x.addcmul(large, large, value=1e-30), x.addcdiv(large, small, value=1e-30)

    agrees(function, randn(5), randn(5) * 1e30, torch.full((5,), 1e-20))


def test_matrix_by_vector_with_a_bias():
    def function(bias, a, x):
        return (
            bias.addmv(a, x, alpha=2),
            bias[0].addmv(a, x, beta=3),
            (bias * nan).addmv(a, x, beta=0),
        )

    agrees(function, randn(5), randn(5, 7), randn(7))


def test_pytorch_decides_whether_a_product_times_zero_is_nan():
    def function(x):
        return torch.addmm(x[0], x, x, alpha=0), torch.addmv(x[0], x, x[0], alpha=0)

    x = torch.tensor([[0.1, 0.2], [1, nan]])
    with pytest.warns(UserWarning, match="with alpha=0"):
        assert_same(compiled(function, strict=False)(x), function(x))


def test_margin_losses_count_only_their_labels_and_pass_over_a_nan():
    def function(x, labels):
        return (
            F.multi_margin_loss(x, labels[:, 0], reduction="none"),
            F.multi_margin_loss(x, labels[:, 0], 2, 0.5, torch.arange(3.0) + 1),
            F.multi_margin_loss(x[0], labels[0, 0], reduction="none"),
            F.multilabel_margin_loss(x, labels, reduction="none"),
            F.multilabel_margin_loss(x[1], labels[1], reduction="sum"),
        )

    x = torch.tensor([[0.1, 0.2, 0.3], [-200, 0.5, 0], [1, nan, 2]], requires_grad=True)
    labels = torch.tensor([[0, 1, -1], [2, -1, 0], [0, -1, 2]])
    got, want = (f(x, labels) for f in (compiled(function), function))
    assert_same(got, want)
    assert_same(*[torch.autograd.grad(sum(y.sum() for y in ys), x) for ys in (got, want)])


@pytest.mark.parametrize(
    "loss", [F.soft_margin_loss, F.smooth_l1_loss, lambda x, y: F.smooth_l1_loss(x, y, beta=0.3)]
)
def test_the_slopes_of_losses_neither_cancel_nor_hide_a_nan(loss):
    x, y = torch.tensor([20.0, -30, 0.9, 1, nan], requires_grad=True), torch.ones(5)
    got, want = (torch.autograd.grad(f(x, y), x) for f in (compiled(loss), loss))
    torch.testing.assert_close(got, want, rtol=1e-5, atol=0, equal_nan=True)


def test_a_batch_has_its_statistics_in_double_precision():
    x = (randn(8, 2, 600) * 1e19)[..., ::2]
    agrees(lambda x: F.batch_norm(x, None, None, training=True), x)


def test_a_long_running_total_does_not_drift():
    agrees(lambda x: x.cumsum(0), torch.full((100_000,), 0.1), tolerance=1e-6)


def test_empty_tensors_and_those_with_no_axes():
    def function(empty, one):
        folds = empty.sum(0), empty.mean(), empty.prod(1), empty.all(), empty.T @ empty
        return (
            folds,
            empty + 1,
            torch.cat([empty, one.expand(2, 3)]),
            one.softmax(0),
            one.cumsum(-1),
        )

    agrees(function, torch.zeros(0, 3), torch.tensor(2.0), check_stride=True)


def test_views_joins_and_padding():
    def function(x):
        y = x.clone()
        y[1, ::2] = 7
        y.diagonal(1, 1, 2).neg_()
        y.as_strided((2, 2), (7, 2), 3).mul_(2)
        pads = [F.pad(x, (2, -1, 0, 1), mode) for mode in ("constant", "reflect", "replicate")]
        views = x.permute(2, 0, 1).reshape(10, 6), x[:, -3:, 1::2], x.unfold(2, 2, 2), *x.chunk(2)
        moved = x.flip(0, 2), x.repeat(2, 1, 1, 2), x.roll(2, 1), torch.stack([x, y], -1), x.tril()
        return y, pads, [view + 1 for view in views], moved, y.as_strided((3, 3), (4, 1), 2) * 2

    agrees(function, randn(3, 4, 5))


def test_gathers_and_scatters():
    def function(x, rows, grid):
        return (
            *(x[rows, :, -rows], x[:, rows[:, None], rows], x.gather(1, grid)),
            *(F.embedding(grid, x[0]), x.index_add(1, rows, x[:, :3], alpha=2)),
            *(x.index_put((rows,), x[0], accumulate=True), x.index_put((x > 0,), x[0, 0, 0])),
            *(x.index_put((x[..., 0] > 0,), x[0, 0]), x.masked_scatter(x[0] < 0, -x)),
            x.scatter_reduce(1, grid, x, "mean", include_self=False),
            F.embedding_bag(rows, x[0], torch.tensor([0, 2, 2]), mode="max"),
        )

    agrees(function, randn(3, 4, 5), torch.tensor([2, 0, 2]), torch.arange(12).view(2, 3, 2) % 3)


@pytest.mark.parametrize(
    "function,bad",
    [
        (lambda x, i: F.embedding(i, x), -1),
        (lambda x, i: x[i], 4),
        (lambda x, i: x.index_put((i,), x[0]), -5),
    ],
)
def test_an_index_out_of_range_is_an_error(function, bad):
    fast, x = compiled(function), randn(4, 3)
    with pytest.raises(el.BoundsError, match="out of bounds for axis 0, of size 4"):
        fast(x, torch.tensor([0, bad]))
    assert_same(fast(x, torch.tensor([0, 3])), function(x, torch.tensor([0, 3])))


@torch.no_grad()
def test_what_no_result_depends_on_is_checked_and_a_model_is_still_packed(monkeypatch):
    layer, x, stages, split = nn.Linear(3, 5), randn(4, 3), [], graph.split
    monkeypatch.setattr(graph, "split", lambda *args: stages.append(split(*args)) or stages[-1])

    def function(rows, divisors):
        return layer(x[rows])[:18] + 1, (rows // divisors)[:1] + 1

    fast, ones = compiled(function), torch.ones(19, dtype=torch.int64)
    assert_same(fast(ones, ones), function(ones, ones))
    assert stages[0].pieces
    with pytest.raises(el.BoundsError):
        fast(torch.tensor([1] * 18 + [4]), ones)
    with pytest.raises(el.ArgumentError):
        fast(ones, torch.tensor([1] * 18 + [0]))


def test_a_norm_that_overflows_is_nan():
    x = torch.tensor([[1e20, -1e20, 1e20, 0], [1e30, 1e30, 1e30, 1.0001e30], [1, 2, 3, 4]])
    agrees(lambda x: (F.layer_norm(x, (4,)), F.group_norm(x, 1)), x)


def test_an_integer_divided_by_zero_is_an_error():
    with pytest.raises(el.Error, match="divided by zero"):
        compiled(lambda a, b: a // b)(torch.tensor([4, 5]), torch.tensor([2, 0]))


def test_statistics_and_norms():
    def function(x, weight):
        return (
            *(x.var((0, 2)), torch.std_mean(x, 1, correction=0), x.log_softmax(1), x.cummax(2)),
            *(F.group_norm(x, 2, weight, -weight), F.instance_norm(x), F.rms_norm(x, (5,))),
            *(F.normalize(x), torch.cdist(x, x, 1), x.logcumsumexp(0)),
        )

    agrees(function, randn(3, 4, 5), randn(4))


def test_sorting_is_stable_and_merges_long_rows():
    def function(x):
        ordered = x.sort(stable=True)
        return ordered, x.topk(3).values, torch.searchsorted(ordered.values, x, right=True)

    agrees(function, (randn(2, 300) * 9).round())


def test_the_largest_elements_inside_a_model():
    first, second = (torch.nn.Linear(*sizes).requires_grad_(False) for sizes in ((8, 300), (4, 3)))

    def function(x):
        scores = first(x)
        best = scores.topk(4)
        return second(best.values), best.indices, scores.kthvalue(9, 0), x.topk(2, 0, False)

    agrees(function, randn(20, 8))
    assert_same(compiled(function, dynamic=True)(x := randn(30, 8)), function(x))


def test_convolutions():
    def function(x, w):
        return (
            F.conv2d(x, w, w[:, 0, 0, 0], (2, 1), (1, 2), (1, 2), groups=2),
            F.conv1d(x[:, :, 0], w[:, :1, 0], padding="same", groups=4),
            F.conv3d(x[:, None], w[:, None]),
            F.conv_transpose2d(x, w, None, (2, 3), (1, 0), (1, 0), 2, (1, 2)),
        )

    agrees(function, randn(2, 4, 6, 7), randn(4, 2, 3, 3))


def test_pooling_and_resizing():
    def function(x):
        return (
            F.max_pool2d(x, 3, 2, 1, ceil_mode=True, return_indices=True),
            F.avg_pool2d(x, 3, 2, 1, ceil_mode=True),
            F.avg_pool3d(x, 2, 1, 1, count_include_pad=False),
            *(F.adaptive_avg_pool2d(x, (4, 3)), F.adaptive_max_pool2d(x, (4, 9), True)),
            *(F.interpolate(x, scale_factor=2), F.interpolate(x, (9, 4), mode="bilinear")),
        )

    agrees(function, randn(2, 3, 6, 7))


@pytest.mark.parametrize("dynamic", [False, True])
def test_resizes_pick_and_blend_eager_modes_pixels(dynamic):
    def function(small, large, extreme):
        return (
            *(F.interpolate(x, scale_factor=(1.3, 2.2)) for x in (small, large)),
            F.interpolate(small, scale_factor=(1.3, 2.2), mode="bilinear"),
            F.interpolate(small, scale_factor=(1.3, 2.2), mode="nearest-exact"),
            F.interpolate(small, (5, 7), mode="bicubic"),
            F.interpolate(extreme, scale_factor=2, mode="linear"),
        )

    args = randn(1, 2, 3, 4), randn(1, 2, 3, 70), torch.tensor([[[3e38, -3e38, 1, inf, 2, 3]]])
    assert_same(compiled(function, dynamic=dynamic)(*args), function(*args))


def test_bytes_are_blended_by_pytorch():
    def function(x):
        return [F.interpolate(x, (9, 11), mode=mode) for mode in ("bilinear", "bicubic")]

    x = (randn(1, 3, 5, 6) * 40 + 128).byte()
    with pytest.warns(UserWarning, match="upsample_bi"):
        assert_same(compiled(function, strict=False)(x), function(x), 0)


@pytest.mark.parametrize("dynamic", [False, True])
def test_gradients_of_strided_windows(dynamic, monkeypatch):
    def function(x, w):
        return F.avg_pool2d(F.conv2d(x, w, None, (2, 3), 1, groups=2), 3, (1, 2), 1)

    monkeypatch.setattr(scatters, "FEW_ELEMENTS", 0)
    leaves = randn(2, 4, 9, 12, requires_grad=True), randn(6, 2, 3, 3, requires_grad=True)
    got, want = compiled(function, dynamic=dynamic)(*leaves), function(*leaves)
    assert_same(*(torch.autograd.grad(y, leaves, want.detach()) for y in (got, want)))


def test_a_transposed_convolution_keeps_a_nan_within_its_reach(monkeypatch):
    monkeypatch.setattr(scatters, "FEW_ELEMENTS", 0)

    def function(x, w):
        settings = [((2, 2), 1), ((4, 1), (1, 2)), ((2, 3), (2, 2))]
        return [F.conv_transpose2d(x, w, None, stride, 1, 0, 2, gap) for stride, gap in settings]

    x = randn(1, 4, 5, 6)
    x[0, 0, 2, 3], x[0, 3, 0, 1] = nan, inf
    agrees(function, x, randn(4, 3, 3, 3))


def test_a_pool_points_at_its_last_nan():
    x = randn(1, 1, 4, 4)
    x[0, 0, :2, 1] = nan
    agrees(lambda x: (F.max_pool2d(x, 2, return_indices=True), torch.cdist(x, -x, inf)), x)


def test_statistics_neither_overflow_nor_cancel_where_pytorchs_do_not():
    def function(x):
        return (x * 1e25).std(), (x * 1e-25).std(0) * 1e25, (x + 3e6).var(0)

    agrees(function, randn(300, 3))


def test_powers_and_scaled_sums_at_the_ends_of_the_range():
    def function(x, far, n):
        roots = [x ** torch.full_like(x, p) for p in (0.5, -0.5)]
        return roots, x[:, None] ** x, torch.ldexp(far, n), torch.sub(far, far, alpha=2)

    far, n = torch.tensor([0, 1e-30, 3e38]), torch.tensor([300, 200, -200])
    agrees(function, EDGES, far, n)


def test_searches_among_nans_and_negative_indices():
    def function(x, many, index):
        return torch.isin(many, many), x.index_fill(0, index, 7), x[None].index_fill(1, index, x[2])

    agrees(function, EDGES, torch.cat([randn(9), EDGES[-3:], EDGES[-1:]]), torch.tensor([-1, 2]))


@pytest.mark.parametrize("corners", [False, True])
def test_a_sampled_pixel_counts_only_where_it_is_read(corners):
    def function(image, grid):
        cases = [("bilinear", "zeros"), ("nearest", "border"), ("bilinear", "reflection")]
        cases = cases if corners else [*cases[1:], ("bicubic", "zeros")]
        return [F.grid_sample(image, grid, *case, corners) for case in cases]

    image = randn(2, 2, 6, 5)
    image[:, 0, 0, 0] = nan
    agrees(function, image, randn(2, 4, 7, 2))


def test_attention_with_masks_and_shared_keys():
    def function(q, k, mask):
        attend = F.scaled_dot_product_attention
        return (
            attend(q, k, -k, is_causal=True, enable_gqa=True),
            attend(q[:, :2], k, -k, mask, scale=0.3),
            attend(q[0, :2], k[0], k[0, ..., :3], mask),
        )

    mask = randn(5, 6) > 0
    mask[2] = False
    agrees(function, randn(2, 4, 5, 8), randn(2, 2, 6, 8), mask)


def test_gradients_of_attention_and_gelu():
    def function(q, k, mask, x):
        attend = F.scaled_dot_product_attention
        return (
            attend(q, k, -k, is_causal=True, enable_gqa=True).sin().sum()
            + attend(q[:, :2], k, -k, mask, scale=0.3).sin().sum()
            + (F.gelu(x[0]) + F.gelu(x[1], approximate="tanh") + F.gelu(x[2].double())).sum()
        )

    mask = randn(5, 6) > 0
    mask[2] = False
    q, k, x = randn(2, 4, 5, 8), randn(2, 2, 6, 8), torch.linspace(-12, 12, 97).repeat(3, 1)
    leaves = [each.requires_grad_() for each in (q, k, x)]
    got, want = (
        torch.autograd.grad(f(q, k, mask, x), leaves) for f in (compiled(function), function)
    )
    torch.testing.assert_close(got, want, rtol=1e-5, atol=5e-6)


def test_norms_of_equal_elements_are_zero_however_large():
    x = torch.tensor([1234.567, 1.2345e10, 1.1e37])[:, None, None].expand(3, 4, 250).contiguous()
    for each in compiled(lambda x: (F.layer_norm(x, (4, 250)), F.group_norm(x, 2)))(x):
        assert not each.any()
