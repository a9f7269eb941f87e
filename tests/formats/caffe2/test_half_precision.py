import numpy as np
import pytest

import doppio
from doppio.formats.caffe2.bundle import Bundle
from doppio.formats.caffe2.half_precision import pack_dense_layers


def bundle_of(net, weights=((1.0, 2.0),), global_init=None, extra_init=None):
    return Bundle.assemble(
        global_init=global_init or doppio.Net(),
        extra_init=extra_init or doppio.Net(),
        predict=net,
        parameters={"w": np.float32(weights), "b": np.float32([0])},
        inputs=["x"],
        outputs=["y"],
        shapes={},
    )


def listing(ops):
    return [(op.type, op.inputs, op.outputs, op.args) for op in ops]


def test_layers_that_share_weights_share_one_packing_in_place():
    net = doppio.Net()
    net.FC(["x", "w", "b"], "h", axis=2, axis_w=2)
    net.FC(["h", "w", "b"], "y", axis_w=2)
    assert pack_dense_layers(bundle := bundle_of(net)).packed_layers == 2
    assert listing(bundle.global_init.ops[1:]) == [("FbGemmPack", ["w"], ["w"], {"axis_w": 2})]
    assert listing(bundle.predict.ops) == [
        ("FbFCPacked", ["x", "w", "b"], ["h"], {"axis": 2}),
        ("FbFCPacked", ["h", "w", "b"], ["y"], {}),
    ]


def test_weights_with_another_use_are_packed_under_new_names():
    net = doppio.Net()
    net.Gather(["w", "x"], "w_fp16")
    net.FC(["w_fp16", "w", "b"], "h")
    net.FCTransposed(["h", "w", "b"], "y")
    pack_dense_layers(bundle := bundle_of(net))
    assert listing(bundle.global_init.ops[1:]) == [
        ("FbGemmPack", ["w"], ["w_fp16_"], {}),
        ("FbGemmPackTranspose", ["w"], ["w_fp16__"], {}),
    ]
    assert [op.inputs for op in bundle.predict.ops] == [["w", "x"], ["w_fp16", "w_fp16_", "b"], ["h", "w_fp16__", "b"]]


@pytest.mark.parametrize("writer", ["predict", "extra_init"])
def test_weights_that_vary_stay_float32(writer):
    nets = {"predict": doppio.Net(), "extra_init": doppio.Net()}
    nets["predict"].FC(["x", "w", "b"], "y")
    nets[writer].Scale("w", "w", scale=0.5)
    packing = pack_dense_layers(bundle_of(nets["predict"], extra_init=nets["extra_init"]))
    assert (packing.packed_layers, [op.type for op in packing.kept_layers]) == (0, ["FC"])


def test_computed_weights_are_packed_once_they_are_final():
    net, init = doppio.Net(), doppio.Net()
    init.Scale("w", "w", scale=0.5)
    net.FC(["x", "w", "b"], "y")
    assert pack_dense_layers(bundle := bundle_of(net, global_init=init)).measured_weights == 0
    assert [op.type for op in bundle.global_init.ops] == ["Load", "Scale", "FbGemmPack"]


def test_the_rounding_error_is_measured():
    net = doppio.Net()
    net.FC(["x", "w", "b"], "y")
    packing = pack_dense_layers(bundle_of(net, [[2049, 0, 1e6, np.nan]]))  # float16 has only even numbers from 2048
    assert (packing.largest_error, packing.clamped_weights) == (1, 2)
    assert packing.relative_error == pytest.approx(1 / 2049)
