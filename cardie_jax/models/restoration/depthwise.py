"""A 3×3 convolution of each channel by itself.

XLA's grouped convolution wins on accelerators and is many times slower than nine shifted products
on the CPU. The gradient is written out so that neither form keeps more than its two arguments.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from cardie_jax.imaging.devices import on_cpu, unfused
from cardie_jax.models.windows import window_slices

type Features = Float[Array, "b h w c"]
type Kernel = Float[Array, "3 3 1 c"]


@jax.custom_vjp
def depthwise(x: Features, kernel: Kernel) -> Features:
    """Correlates `x`, padded with zeros, with `kernel`."""
    return (_shifted if on_cpu() else _grouped)(x, kernel)


def _backward(saved: tuple[Features, Kernel], gradient: Features) -> tuple[Features, Kernel]:
    x, kernel = saved
    by_kernel = (_shifted_by_kernel if on_cpu() else _grouped_by_kernel)(x, kernel, gradient)
    return depthwise(gradient, kernel[::-1, ::-1]), by_kernel


depthwise.defvjp(lambda x, kernel: (depthwise(x, kernel), (x, kernel)), _backward)


def _grouped(x: Features, kernel: Kernel) -> Features:
    layout = "NHWC", "HWIO", "NHWC"
    return jax.lax.conv_general_dilated(
        x, kernel, (1, 1), "SAME", dimension_numbers=layout, feature_group_count=x.shape[-1]
    )


def _grouped_by_kernel(x: Features, kernel: Kernel, gradient: Features) -> Kernel:
    return jax.vjp(lambda kernel: _grouped(x, kernel), kernel)[1](gradient)[0]


def _shifts(x: Features) -> list[Features]:
    return window_slices(x, (3, 3), (1, 1), [(1, 1)] * 2, fill=0)


def _shifted(x: Features, kernel: Kernel) -> Features:
    def total() -> Features:
        taps = zip(_shifts(x), kernel.reshape(9, -1), strict=True)
        return jnp.asarray(sum(shift * tap for shift, tap in taps))

    return unfused(total)  # Fused with the gate after it, the sum is not vectorised.


def _shifted_by_kernel(x: Features, kernel: Kernel, gradient: Features) -> Kernel:
    def of_image(pair: tuple[Features, Features]) -> Float[Array, "9 c"]:
        return jnp.stack([(shift * pair[1]).sum((0, 1, 2)) for shift in _shifts(pair[0])])

    # An image at a time, so that its nine shifts stay in the cache.
    return jax.lax.map(of_image, (x[:, None], gradient[:, None])).sum(0).reshape(kernel.shape)
