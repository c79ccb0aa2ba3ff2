"""PyTorch's ops, as functions of one tensor of shape [2, 4, 6], by family."""

import torch
from torch.nn import functional as F

SHAPE = (2, 4, 6)


def ids(x, count=4):
    return (x.detach().abs() * 100).long() % count


def image(x):
    return x.view(2, 2, 3, 4)


def after(change):
    def apply(x):
        y = x * 2
        change(y, x)
        return y

    return apply


def assign(index, find):
    return after(lambda y, x: y.__setitem__(index(x) if callable(index) else index, find(x)))


def filled_row_by_row(x):
    out = torch.empty(2, 4, 6)
    early = out[1]
    for row in range(4):
        out[:, row] = x[:, 3 - row] * row
    return out + early


def changed_unseen(y, x):
    with torch.no_grad():
        y.clamp_(-1, 1)
    y.data[0].mul_(3)


def attend(x, **options):
    q = x.view(1, 4, 4, 3)
    return F.scaled_dot_product_attention(q, q.flip(2)[:, :2], q[:, 2:], enable_gqa=True, **options)


def recur(name, gates, states=1):
    def apply(x):
        weights = [x[0, :gates].repeat(2, 1), x[1, :gates].repeat(2, 1)[:, :2]]
        weights = [*weights, weights[0][:, 1], weights[1][:, 0]] * 2
        start = [x[:, :2, :2] * (i + 1) for i in range(states)]
        start = start if states > 1 else start[0]
        outputs = getattr(torch, name)(x[:, :2], start, weights, True, 1, 0.0, True, True, True)
        return torch.cat([y.flatten() for y in outputs])

    return apply


ELEMENTWISE = {
    "promotion": lambda x: (ids(x) / 3 + (x > 0) * 2 - torch.add(x, ids(x), alpha=0.5)) * x,
    "rounding": lambda x: x * (x.floor() + x.ceil() + x.round() + x.trunc() + x.sign()),
    "division": lambda x: (
        x % 0.7 + x.fmod(-0.6) + x.detach() // 0.3 + x.div(0.4, rounding_mode="trunc")
    ),
    "whole_division": lambda x: x * ((ids(x, 9) - 4) // 3 + (ids(x, 9) - 4) % -3),
    "powers": lambda x: x**3 + 2**x + x.abs() ** x + x.abs().rsqrt() + (1 - x).square(),
    "logarithms": lambda x: x.abs().log2() + x.abs().log10() + x.exp2() + x.erfc(),
    "near_zero": lambda x: 1e3 * ((x / 100).log1p() + (x / 1e4).expm1()),
    "gates": lambda x: F.silu(x) + F.gelu(x) + F.gelu(x, approximate="tanh") + F.mish(x),
    "ramps": lambda x: (
        F.leaky_relu(x) + F.elu(x) + F.selu(x) + F.celu(x, 2) + F.prelu(x, x[0, :, 0])
    ),
    "soft": lambda x: F.softplus(x, 2) + F.logsigmoid(x) + F.softsign(x) + F.softshrink(x),
    "hard": lambda x: F.relu6(4 * x) + F.hardswish(3 * x) + F.hardsigmoid(3 * x),
    "clamp_at_its_bound": lambda x: x.clamp(min=x.detach()) + (x - x.detach()).clamp(0, 1),
    "choices": lambda x: torch.where((x > 0) ^ ~(x < 1), x, 2).maximum(x * x).masked_fill(x > 1, 3),
    "decomposed": lambda x: x.lerp(x * x, 0.3) + x.addcmul(x, x) + x.logaddexp(-x) + x.nan_to_num(),
    "angle": lambda x: torch.atan2(x, x.flip(0)) + x.clamp(-0.5, 0.5),
    "in_place": lambda x: (x * 2).pow_(2).div_(3).clamp_(max=1).masked_fill_(x > 1, 0),
    "derivative": lambda x: x * torch.func.grad(lambda y: y.sin().sum())(x),
    "glu": F.glu,
    "casts": lambda x: x.double().to(x.dtype) * x.half().float().detach() * x.int().bool(),
    "triangles": lambda x: x.tril(1) + 2 * x.triu(),
}

REDUCTIONS = {
    "sums": lambda x: x.sum() + x.mean((0, 2))[:, None] + x.prod(1, True) + x.logsumexp(0),
    "extremes": lambda x: x.amax((1, 2), True) + x.min() + x.argmax() * x + x.argmin(0),
    "first_of_a_tie": lambda x: (x - x.detach()).max(1).values + x.min(1).indices,
    "tests": lambda x: x * (x > 0).any(0) + x * (x > -1).all(1, True) + x.count_nonzero(),
    "moments": lambda x: x.var(1, False, True) + x.std() + sum(torch.var_mean(x, 0)),
    "norms": lambda x: F.normalize(x) + x.norm(1, 0) + x.norm(3) + x.norm(torch.inf, 2, True),
    "similarity": lambda x: F.cosine_similarity(x, x * x) + torch.cdist(x, x * x).mean(),
    "running": lambda x: x.cumsum(1) + x.cumprod(-1) + x.diff(dim=0),
    "ranks": lambda x: x.median(0)[0] * torch.searchsorted(x[0, 0].sort()[0], x.detach()),
    "softmax": lambda x: x.softmax(1) + x.log_softmax(-1),
    "sorting": lambda x: x.topk(2, 1, False)[0] * x.sort(1, True)[0][:, :2] + x.argsort()[:, :2],
}

MOVES = {
    "views": lambda x: x.permute(2, 0, 1)[::2, :, -3:].mT.reshape(-1, 2).t().unsqueeze(1),
    "splits": lambda x: torch.stack([*x.split(4, 2)[1].unbind(2), x.chunk(3, 2)[0][..., 1]], -1),
    "repeats": lambda x: x[:1].expand(2, -1, -1).repeat(2, 1, 1, 2).repeat_interleave(2, 1),
    "turns": lambda x: x.flip(0, 2).roll((1, -2), (1, 2)).roll(5) + torch.cat([x, torch.empty(0)]),
    "strides": lambda x: (
        x.unfold(2, 3, 2).diagonal(0, 1, 3) + x.as_strided((2, 2, 3), (5, 3, 1), 2)
    ),
    "pads": lambda x: F.pad(
        F.pad(F.pad(x, (2, -1), value=3), (1, 2), "reflect"), (1, 1), "circular"
    ),
    "patches": lambda x: F.fold(F.unfold(image(x), 2, padding=1), (3, 4), 2, padding=1),
    "shuffle": lambda x: F.pixel_shuffle(x.view(1, 4, 3, 4), 2),
    "index": lambda x: x[:, ids(x)[0] - 2] + x[ids(x, 2)[0], :, ids(x, 6)[1] - 3].sum(-1, True),
    "index_neighbours": lambda x: x[:, [0, 3], [1, -1]] + x[torch.tensor([True, False])].sum(),
    "gather": lambda x: (
        x.gather(1, ids(x)) + x.index_select(1, ids(x)[0, :, 0]) * F.one_hot(ids(x, 6)[..., 0], 6)
    ),
    "scatter": lambda x: (
        x.scatter(1, ids(x)[:, :1], x[:, 1:2].sin())
        .scatter_add(2, ids(x), x)
        .scatter(0, ids(x, 2)[:1], 2)
    ),
    "scatter_reduce": lambda x: (
        x.scatter_reduce(1, ids(x), x * x, "amax", include_self=False)
        + x.scatter_reduce(1, ids(x), x, "mean")
    ),
    "index_add": lambda x: x.index_add(1, ids(x)[0, :, 0], x * x, alpha=2),
    "masked_scatter": lambda x: x.masked_scatter(x > 0, x * x),
}

WRITES = {
    "slice": assign((slice(None), slice(1, 3)), lambda x: x[:, :1].sin()),
    "every_other": assign((..., slice(None, None, 2)), lambda x: x[..., 3:].sin()),
    "by_mask": assign(lambda x: x > 0, lambda x: 0.5),
    "by_rows": assign(lambda x: x[..., 0] > 0, lambda x: x[0, 0]),
    "by_indices": assign(([0, 1], slice(None), [2, 5]), lambda x: x[..., 0].sin()),
    "accumulated": after(lambda y, x: y.index_put_((ids(x, 2)[:, 0, 0],), x, accumulate=True)),
    "through_views": after(lambda y, x: y.transpose(0, 2)[1].mul_(x[..., 0].t()).tanh_()),
    "diagonal": after(lambda y, x: y.diagonal(0, 1, 2).zero_()),
    "out": after(lambda y, x: y.add_(torch.mul(x.detach(), 3, out=torch.empty(0)))),
    "shape": lambda x: (x * 2).transpose_(0, 1).unsqueeze_(0).relu_(),
    "into_a_detached_tensor": lambda x: (x * 2).detach().add_(x.sin()),
    "new_leaf": lambda x: x * torch.nn.Parameter(x * 2),
    "into_a_constant": filled_row_by_row,
    "unseen_by_autograd": after(changed_unseen),
}

LAYERS = {
    "products": lambda x: torch.baddbmm(x[..., :4], x, x.mT, beta=2, alpha=0.5) @ x[0, :, 0],
    "bilinear_form": lambda x: F.bilinear(x[0, :, :4], x[1], x, x[:, 0, 0]),
    "einsum": lambda x: torch.einsum("bij,bkj->ik", x, x) + torch.outer(x[0, :, 0], x[1, :, 1]),
    "attention": lambda x: attend(x, is_causal=True, scale=0.3),
    "masked_attention": lambda x: attend(x, attn_mask=torch.arange(16).view(4, 4) > 5),
    "layer_norms": lambda x: F.layer_norm(x, [4, 6]) + F.rms_norm(x, [6], x[0, 0], 1e-3),
    "group_norms": lambda x: F.group_norm(x, 2, x[0, :, 0], x[1, :, 1]) + F.instance_norm(x),
    "convolution": lambda x: F.conv1d(
        x, x.view(4, 2, 6)[..., :2], x[0, :, 0], padding="same", groups=2
    ),
    "transposed": lambda x: F.conv_transpose2d(image(x), image(x)[..., :2], None, 2, 1, 1),
    "max_pools": lambda x: F.max_pool1d(x, 3, 2, 1, ceil_mode=True) * F.adaptive_max_pool1d(x, 4),
    "unbatched_pool": lambda x: sum(F.max_pool2d(x, 2, return_indices=True)),
    "average_pools": lambda x: F.avg_pool1d(x, 3, 2, 1, True, False) * F.adaptive_avg_pool1d(x, 4),
    "nearest": lambda x: F.interpolate(
        F.interpolate(image(x), scale_factor=2), (5, 7), mode="nearest-exact"
    ),
    "bilinear": lambda x: F.interpolate(image(x), scale_factor=1.7, mode="bilinear"),
    "bicubic": lambda x: F.interpolate(image(x), (4, 5), mode="bicubic", align_corners=True),
    "antialias": lambda x: F.interpolate(image(x), (2, 3), mode="bilinear", antialias=True),
    "bags": lambda x: F.embedding_bag(ids(x)[0], x[0], mode="mean", padding_idx=1),
    "ragged_bags": lambda x: F.embedding_bag(
        ids(x)[0, 0], x[0], torch.tensor([0, 1, 1]), mode="max"
    ),
    "lstm": recur("lstm", 4, states=2),
    "gru": recur("gru", 3),
}

LOSSES = {
    "cross_entropy": lambda x: F.cross_entropy(
        x, ids(x)[:, 0], x[0, :, 0].detach().abs(), ignore_index=1
    ),
    "smoothed": lambda x: F.cross_entropy(x, ids(x)[:, 0], label_smoothing=0.2, ignore_index=1),
    "soft_labels": lambda x: F.cross_entropy(x, x.flip(1).softmax(1), reduction="none"),
    "nll": lambda x: F.nll_loss(x[0], ids(x)[0, :, 0], reduction="sum"),
    "distances": lambda x: (
        F.mse_loss(x, x * x)
        + F.l1_loss(x, x * x)
        + F.huber_loss(x, x * x)
        + F.smooth_l1_loss(x, x * x)
    ),
    "binary": lambda x: (
        F.binary_cross_entropy(x.sigmoid(), (x > 1).float())
        + F.binary_cross_entropy_with_logits(x, (x < 1).float(), pos_weight=x[0, 0].detach().abs())
    ),
    "divergence": lambda x: F.kl_div(
        x.log_softmax(-1), x.flip(1).softmax(-1), reduction="batchmean"
    ),
}

FAMILIES = {
    "elementwise": ELEMENTWISE,
    "reductions": REDUCTIONS,
    "moves": MOVES,
    "writes": WRITES,
    "layers": LAYERS,
    "losses": LOSSES,
}
