"""The Vision Transformer (Dosovitskiy et al., 2021), for torchvision's and Google's weights."""

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float

from cardie_jax.errors import require

type Tokens = Float[Array, "batch tokens width"]

_PROJECTIONS = ("query", "key", "value")

TORCHVISION_RENAMES = (
    (r"^patches", "conv_proj"),
    (r"^positions", "encoder.pos_embedding"),
    (r"^norm", "encoder.ln"),
    (r"^head", "heads.head"),
    (r"^blocks\.", "encoder.layers.encoder_layer_"),
    (r"\.norm(\d)", r".ln_\1"),
    (r"(query|key|value)\.(\w+)", r"self_attention.in_proj_\2[\1]"),
    (r"\.out\.", ".self_attention.out_proj."),
    (r"\.mlp1", ".mlp.0"),
    (r"\.mlp2", ".mlp.3"),
)
TRANSFORMERS_RENAMES = (
    (r"^patches", "vit.embeddings.patch_embeddings.projection"),
    (r"^class_token", "vit.embeddings.cls_token"),
    (r"^positions", "vit.embeddings.position_embeddings"),
    (r"^norm", "vit.layernorm"),
    (r"^head", "classifier"),
    (r"^blocks", "vit.encoder.layer"),
    (r"\.norm1", ".layernorm_before"),
    (r"\.norm2", ".layernorm_after"),
    (r"(query|key|value)", r"attention.attention.\1"),
    (r"\.out\.", ".attention.output.dense."),
    (r"\.mlp1", ".intermediate.dense"),
    (r"\.mlp2", ".output.dense"),
)


def split_torchvision(tensors: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Parts the stacked attention projections, and updates the MLP's older names."""
    result: dict[str, np.ndarray] = {}
    for name, tensor in tensors.items():
        if "in_proj" in name and tensor.ndim:
            parts = zip(_PROJECTIONS, np.array_split(tensor, 3), strict=True)
            result |= {f"{name}[{projection}]": part for projection, part in parts}
        else:
            result[name.replace("linear_1", "0").replace("linear_2", "3")] = tensor
    return result


class EncoderBlock(nnx.Module):
    """Self-attention and an MLP, each after a layer norm."""

    def __init__(self, width: int, heads: int, epsilon: float, *, rngs: nnx.Rngs) -> None:
        self.heads = heads
        self.norm1 = nnx.LayerNorm(width, epsilon=epsilon, rngs=rngs)
        self.query = nnx.Linear(width, width, rngs=rngs)
        self.key = nnx.Linear(width, width, rngs=rngs)
        self.value = nnx.Linear(width, width, rngs=rngs)
        self.out = nnx.Linear(width, width, rngs=rngs)
        self.norm2 = nnx.LayerNorm(width, epsilon=epsilon, rngs=rngs)
        self.mlp1 = nnx.Linear(width, 4 * width, rngs=rngs)
        self.mlp2 = nnx.Linear(4 * width, width, rngs=rngs)

    def __call__(self, x: Tokens) -> Tokens:
        y = self.norm1(x)
        query, key, value = (
            project(y).reshape(*x.shape[:2], self.heads, -1)
            for project in (self.query, self.key, self.value)
        )
        x = x + self.out(jax.nn.dot_product_attention(query, key, value).reshape(x.shape))
        return x + self.mlp2(nnx.gelu(self.mlp1(self.norm2(x)), approximate=False))


class ViT(nnx.Module):
    """Normalised `size`×`size` images in, logits out. The defaults are ViT-Base's."""

    def __init__(
        self,
        patch: int,
        num_classes: int = 1000,
        *,
        size: int = 224,
        width: int = 768,
        depth: int = 12,
        heads: int = 12,
        epsilon: float = 1e-6,
        rngs: nnx.Rngs,
    ) -> None:
        self.size = size
        self.patches = nnx.Conv(3, width, (patch, patch), patch, padding="VALID", rngs=rngs)
        self.class_token = nnx.Param(jnp.zeros((1, 1, width)))
        self.positions = nnx.Param(0.02 * rngs.params.normal((1, (size // patch) ** 2 + 1, width)))
        self.blocks = nnx.List(EncoderBlock(width, heads, epsilon, rngs=rngs) for _ in range(depth))
        self.norm = nnx.LayerNorm(width, epsilon=epsilon, rngs=rngs)
        self.head = nnx.Linear(width, num_classes, rngs=rngs)

    def __call__(self, images: Float[Array, "batch h w 3"]) -> Float[Array, "batch classes"]:
        require(
            images.shape[1:3] == (self.size, self.size),
            f"This ViT cannot take images of {images.shape[1:3]}: resize them to {self.size}².",
        )
        patches = self.patches(images)
        patches = patches.reshape(len(images), -1, patches.shape[-1])
        token = jnp.repeat(self.class_token[...], len(images), axis=0)
        x = jnp.concatenate([token, patches], axis=1) + self.positions[...]
        for block in self.blocks:
            x = block(x)
        return self.head(self.norm(x[:, 0]))
