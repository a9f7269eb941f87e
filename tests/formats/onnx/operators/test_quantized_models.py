"""A small network as onnxruntime's quantiser writes it, in both of its forms."""

from types import SimpleNamespace

import onnx
import pytest
from onnxruntime.quantization import QuantFormat, QuantType, quantize_static

from tests.bundles import floats
from tests.formats.onnx.oracle import assert_matches_onnxruntime, parse, save

NETWORK = """(float[N, 3, 8, 8] x) => (float[N, 5] y, float[N, 5] logits, float[N, 8, 4, 4] joined) {
    c = Conv <pads = [1, 1, 1, 1]> (x, w, b)  l = LeakyRelu <alpha = 0.1> (c)
    s = Sigmoid(c)  m = Mul(l, s)  a = Add(m, c)
    p = AveragePool <kernel_shape = [2, 2], strides = [2, 2]> (a)
    q = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (m)
    joined = Concat <axis = 1> (p, q)  g = GlobalAveragePool(joined)  f = Flatten(g)  h = MatMul(f, v)
    logits = Gemm <transB = 1> (h, u, t)  y = Softmax(logits) }"""
WEIGHTS = {"w": floats(4, 3, 3, 3) / 4, "b": floats(4), "v": floats(8, 6) / 3, "u": floats(5, 6) / 3, "t": floats(5)}
INTEGER_OPERATORS = "Conv LeakyRelu Sigmoid Mul Add AveragePool Concat GlobalAveragePool MatMul Softmax"


@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize("type", [QuantType.QUInt8, QuantType.QInt8], ids=str)
@pytest.mark.parametrize("form", [QuantFormat.QDQ, QuantFormat.QOperator], ids=str)
def test_it_matches_to_within_a_level_or_two(form, type, per_channel, tmp_path):
    requests = [{"x": floats(batch, 3, 8, 8)} for batch in (1, 4)]
    samples, path = iter(requests), tmp_path / "quantized.onnx"
    reader = SimpleNamespace(get_next=lambda: next(samples, None))
    options = {"per_channel": per_channel, "activation_type": type, "weight_type": type, "reduce_range": True}
    quantize_static(save(tmp_path, parse(NETWORK, **WEIGHTS)), path, reader, form, **options)
    if form is QuantFormat.QOperator:
        wanted = {"QGemm", *(f"QLinear{name}" for name in INTEGER_OPERATORS.split())}
        assert wanted <= {node.op_type for node in onnx.load(path).graph.node}
    assert_matches_onnxruntime(path, *requests, tolerance=2 / 255)
