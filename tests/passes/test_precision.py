import numpy as np
import pytest

from doppio.graph import dtypes
from doppio.passes import optimize
from doppio.primitives import ops
from doppio.primitives.constants import ConstantPool
from tests.bundles import floats
from tests.native import compile_graph, trace


@pytest.mark.parametrize("dtype", [dtypes.float16, dtypes.bfloat16], ids=str)
def test_a_chain_of_products_runs_natively_and_rounds_once(dtype):
    x, weights = floats(3, 8).astype(dtype.numpy), floats(8, 8).astype(dtype.numpy)

    def layers(x):
        return ops.linear(ops.activate(ops.linear(x, ops.constant(weights)) + 1, "relu"), ops.constant(weights))

    graph = optimize(trace(layers, x), ConstantPool())
    assert [node.primitive.name for node in graph.nodes] == ["Cast", "Linear", "Linear", "Cast"]
    wide = weights.astype(np.float64)
    wanted = (np.maximum(x.astype(np.float64) @ wide.T + 1, 0) @ wide.T).astype(dtype.numpy)
    np.testing.assert_array_equal(compile_graph(graph)(x)[0], wanted)


def test_a_rounding_that_the_model_asks_for_stays():
    def rounded_product(x):
        return ops.linear(ops.cast(x, dtypes.float16), ops.constant(np.float16([[1, -1]])))

    x = np.float32([[1.0001, 1]])
    assert compile_graph(optimize(trace(rounded_product, x), ConstantPool()))(x)[0] == 0
