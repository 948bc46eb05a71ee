"""A few steps of training in JAX, whose compiler tries other kernels in each run."""

import ctypes

import jax
import report


def loss(weights: list[jax.Array], inputs: jax.Array) -> jax.Array:
    for layer in weights:
        inputs = jax.numpy.tanh(inputs @ layer)
    return inputs.mean()


def step(weights: list[jax.Array], inputs: jax.Array) -> list[jax.Array]:
    slopes = jax.grad(loss)(weights, inputs)
    return [layer - slope for layer, slope in zip(weights, slopes, strict=True)]


model = [jax.numpy.ones((256, 256))] * 2
for _ in range(3):
    model = jax.jit(step)(model, jax.numpy.ones((64, 256)))
jax.block_until_ready(model)

# XLA works on threads of its own.
libcuda = ctypes.CDLL("libcuda.so.1")
context = ctypes.c_void_p()
libcuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
libcuda.cuCtxSetCurrent(context)
report.load_foreign_module()
report.finish(contexts=jax.device_count(), allocations=[])
