"""What the GPU can do: for each primitive, the kernels that it needs and how to launch them."""

from doppio.runtime.cuda.steps import elementwise, lookups, movement, products, reductions, windows  # noqa: F401
from doppio.runtime.cuda.steps.step import Step, step_for

__all__ = ["Step", "step_for"]
