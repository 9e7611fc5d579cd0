"""HDRNet and NAFNet in plain PyTorch, written from the papers, on weights taken from Flax."""

import functools
import operator

import numpy as np
import torch
from torch.nn import functional as F


def tensors(model):
    """The model's variables as a nested dict of leaf tensors."""
    from flax import nnx  # A benchmark's PyTorch process must not pay for importing JAX.

    def convert(node):
        if isinstance(node, dict):
            return {key: convert(value) for key, value in node.items()}
        return torch.tensor(np.array(node), requires_grad=True)

    return convert(nnx.to_pure_dict(nnx.state(model)))


def conv(x, layer, **options):
    kernel = layer["kernel"]
    kernel = kernel[None, None] if kernel.ndim == 2 else kernel
    return F.conv2d(x, kernel.permute(3, 2, 0, 1), layer.get("bias"), **options)


def positions(guide):
    b, h, w = guide.shape
    y, x = torch.meshgrid((torch.arange(h) + 0.5) / h, (torch.arange(w) + 0.5) / w, indexing="ij")
    return torch.stack([x.expand(b, h, w), y.expand(b, h, w), guide], -1) * 2 - 1


def trilinear(grid, guide):
    where = positions(guide)[:, None]
    return F.grid_sample(grid, where, padding_mode="border", align_corners=False)


def rounded_trilinear(grid, guide):
    """The original's slice, whose depth weights replace |d| by √(d² + 1e-8)."""
    where = positions(guide.detach())[..., :2]
    columns = F.grid_sample(grid.flatten(1, 2), where, padding_mode="border", align_corners=False)
    z = 8 * guide[:, None, None] - 0.5
    corners = z.detach().floor() + torch.arange(2)[:, None, None]
    weights = F.relu(1 - ((z - corners) ** 2 + 1e-8).sqrt())
    picked = columns.unflatten(1, (12, 8)).take_along_dim(corners.long().clamp(0, 7), 2)
    return (picked * weights).sum(2)


def slice_and_apply(grid, guide, images, sample=trilinear):
    """`grid` is (b, 12, depth, h, w), with channel 3j + i for input j and output i."""
    affine = sample(grid, guide).reshape(len(images), 4, 3, *images.shape[2:])
    return (affine[:, :3] * images[:, :, None]).sum(1) + affine[:, 3]


def hdrnet_grid(weights, x):
    def halve(x, layer):
        return F.relu(conv(F.pad(x, (0, 1, 0, 1)), layer, stride=2))

    for layer in weights["splat"].values():
        x = halve(x, layer)
    local = conv(F.relu(conv(x, weights["local1"], padding=1)), weights["local2"], padding=1)
    for layer in weights["shrink"].values():
        x = halve(x, layer)
    x = x.permute(0, 2, 3, 1).flatten(1)[..., None, None]
    dense = weights["dense"]
    x = conv(F.relu(conv(F.relu(conv(x, dense[0])), dense[1])), dense[2])
    return conv(F.relu(local + x), weights["predict"]).unflatten(1, (12, 8))


def hdrnet_guide(weights, images):
    x = images.permute(0, 2, 3, 1)
    if "knots" in weights:
        u = x @ weights["matrix"] + weights["offset"]
        v = (weights["slopes"] * F.relu(u[..., None] - weights["knots"])).sum(-1)
        return (v @ weights["mix"] + weights["bias"]).clamp(0, 1)
    norm = weights["norm"]
    hidden = (x @ weights["hidden"] - norm["mean"]) / (norm["var"] + 1e-3).sqrt() + norm["bias"]
    return torch.sigmoid(F.relu(hidden) @ weights["mix"] + weights["bias"])[..., 0]


def hdrnet(weights, images, sample=trilinear, thumbnail=256):
    small = F.interpolate(images, (thumbnail, thumbnail), mode="bilinear", antialias=True)
    cells = torch.arange(thumbnail) * 16 / thumbnail
    blur = torch.exp(-0.5 * ((cells - cells[:, None]) / 0.4) ** 2)
    blur = F.normalize(blur * ((cells - cells[:, None]).abs() < 1.6), 1)
    grid = hdrnet_grid(weights["coefficients"], blur @ small @ blur.T)
    return slice_and_apply(grid, hdrnet_guide(weights["guide"], images), images, sample)


def naf_block(weights, x):
    def norm(x, layer):
        x = F.layer_norm(x.permute(0, 2, 3, 1), x.shape[1:2], layer["scale"], layer["bias"], 1e-6)
        return x.permute(0, 3, 1, 2)

    def gate(x):
        first, second = x.chunk(2, dim=1)
        return first * second

    t = conv(norm(x, weights["norm1"]), weights["conv1"])
    t = gate(conv(t, weights["conv2"], padding=1, groups=t.shape[1]))
    t = t * conv(F.adaptive_avg_pool2d(t, 1), weights["sca"])
    y = x + weights["beta"][:, None, None] * conv(t, weights["conv3"])
    t = gate(conv(norm(y, weights["norm2"]), weights["conv4"]))
    return y + weights["gamma"][:, None, None] * conv(t, weights["conv5"])


def naf_stage(stage, x):
    def pick(node, i):
        return {k: pick(v, i) for k, v in node.items()} if isinstance(node, dict) else node[i]

    for i in range(len(stage["blocks"]["beta"])):
        x = naf_block(pick(stage["blocks"], i), x)
    return x


def nafnet(weights, images):
    h, w = images.shape[2:]
    multiple = 2 ** len(weights["downs"])
    padded = F.pad(images, (0, -w % multiple, 0, -h % multiple))
    x, skips, stages = (
        conv(padded, weights["intro"], padding=1),
        [],
        iter(weights["stages"].values()),
    )
    for down in weights["downs"].values():
        skips.append(naf_stage(next(stages), x))
        x = conv(skips[-1], down, stride=2)
    x = naf_stage(next(stages), x)
    for up in weights["ups"].values():
        x = naf_stage(next(stages), F.pixel_shuffle(conv(x, up), 2) + skips.pop())
    return (padded + conv(x, weights["ending"], padding=1))[..., :h, :w]


def run(network, weights, images):
    return network(weights, torch.tensor(images).permute(0, 3, 1, 2)).permute(0, 2, 3, 1)


def assert_same_outputs_and_gradients(model, network, images):
    from flax import nnx

    def loss(model):
        outputs = model(images)
        return ((outputs - images) ** 2).mean(), outputs

    gradients, outputs = nnx.jit(nnx.grad(loss, has_aux=True))(model)
    weights = tensors(model)
    expected = run(network, weights, images)
    ((expected - torch.tensor(images)) ** 2).mean().backward()

    np.testing.assert_allclose(outputs, expected.detach(), atol=1e-4)
    for path, gradient in nnx.to_flat_state(gradients):
        reference = functools.reduce(operator.getitem, path, weights).grad.numpy()
        error = np.linalg.norm(gradient[...] - reference) / np.linalg.norm(reference)
        assert error < 1e-3, path
