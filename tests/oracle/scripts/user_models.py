"""Models built and saved in the ways that Caffe2's users did.

An architecture adds operators to a model and returns cases to feed and the outputs; a layout saves the model.
"""

import json
from pathlib import Path

import numpy as np
from caffe2.proto import caffe2_pb2
from caffe2.python import brew, core, model_helper, rnn_cell, workspace
from caffe2.python.predictor import mobile_exporter, predictor_exporter
from google.protobuf import text_format
from predictors import run_net

RANDOM = np.random.RandomState(0)


def floats(*shape):
    return RANDOM.standard_normal(shape).astype(np.float32)


def lenet(model):
    blob = brew.conv(model, "data", "conv1", 1, 4, 3)
    blob = brew.relu(model, brew.max_pool(model, blob, "pool1", kernel=2, stride=2), "pool1")
    blob = brew.dropout(model, brew.fc(model, blob, "fc1", 4 * 4 * 4, 16), "drop", is_test=1)
    brew.softmax(model, brew.fc(model, blob, "pred", 16, 10), "softmax")
    return [{"data": floats(rows, 1, 10, 10)} for rows in (2, 5)], ["softmax"]


def scoped_residual(model):
    with core.NameScope("gpu_0"):
        stem = brew.conv(model, "data", "stem", 3, 8, 3, pad=1, no_bias=True)
        stem = brew.relu(model, brew.spatial_bn(model, stem, "stem_bn", 8, is_test=True), "stem_bn")
        branch = brew.conv(model, stem, "branch", 8, 8, 3, pad=1, group=2)
        pooled = brew.average_pool(model, brew.sum(model, [stem, branch], "sum"), "pool", global_pooling=True)
        brew.softmax(model, brew.fc(model, pooled, "pred", 8, 5), "softmax")
    return [{"gpu_0/data": floats(rows, 3, side, side)} for rows, side in ((1, 8), (3, 6))], ["gpu_0/softmax"]


def ranker(model):
    table = model.param_init_net.UniformFill([], "table", shape=[30, 4], min=-1.0, max=1.0)
    bag = model.net.SparseLengthsSum([table, "ids", "lengths"], "bag")
    both = brew.concat(model, [brew.fc(model, "dense", "bottom", 6, 4), bag], "both")
    model.net.Sigmoid(brew.fc(model, both, "top", 8, 1), "click")
    lengths = np.int32([2, 0, 3]), np.int32([1])
    return [{"dense": floats(len(n), 6), "ids": RANDOM.randint(30, size=n.sum()), "lengths": n} for n in lengths], [
        "click"
    ]


def two_towers(model):
    """The mean comes before any layer, and the mask meets none."""
    mean = model.param_init_net.GivenTensorFill([], "mean", shape=[5], values=floats(5))
    query = brew.fc(model, model.net.Sub(["query", mean], "centred", broadcast=1), "query_fc", 5, 3)
    item = model.net.Mul([brew.fc(model, "item", "item_fc", 4, 3), "mask"], "masked")
    model.net.DotProduct([query, item], "score")
    return [{"query": floats(n, 5), "item": floats(n, 4), "mask": floats(n, 3)} for n in (2, 4)], ["score"]


def text_classifier(model):
    table = model.param_init_net.GaussianFill([], "embedding", shape=[20, 6])
    words = model.net.Transpose(model.net.Gather([table, "tokens"], "words"), "by_channel", axes=[0, 2, 1])
    brew.fc(model, model.net.ReduceBackMean(words, "sentence"), "logits", 6, 3)
    return [{"tokens": RANDOM.randint(20, size=shape).astype(np.int32)} for shape in ((1, 7), (3, 4))], ["logits"]


def lstm(model):
    states = [model.param_init_net.ConstantFill([], name, shape=[4]) for name in ("hidden", "cell")]
    _, last, _, _ = rnn_cell.LSTM(model, "steps", "lengths", states, 3, 4, "lstm", forward_only=True)
    brew.fc(model, last, "logits", 4, 2, axis=2)
    return [{"steps": floats(t, len(n), 3), "lengths": np.int32(n)} for t, n in ((2, [2]), (5, [5, 3]))], ["logits"]


def finished_in_place(model):
    """NHWC, with byte pixels, and a last operator that hides the result from the mobile exporter."""
    pixels = model.net.Scale(model.net.Cast("image", "pixels", to=core.DataType.FLOAT), "pixels", scale=1 / 255)
    branches = [brew.conv(model, pixels, f"conv{k}", 3, 2, k, pad=k // 2, order="NHWC") for k in (1, 3)]
    brew.relu(model, brew.concat(model, branches, "features", order="NHWC"), "features")
    return [{"image": RANDOM.randint(256, size=(n, 5, 5, 3)).astype(np.uint8)} for n in (1, 2)], ["features"]


def _weights(model):
    return sorted({blob for op in model.param_init_net.Proto().op for blob in op.output})


def _write_pair(folder, init, predict, names=("init_net.pb", "predict_net.pb"), encode=None):
    for name, net in zip(names, (init, predict)):
        (folder / name).write_bytes(encode(net) if encode else net.SerializeToString())


def _init_net(blobs):
    init = caffe2_pb2.NetDef(name="init")
    for blob in blobs:
        mobile_exporter.add_tensor(init, blob, workspace.FetchBlob(blob))
    return init


def predictor_bundle(folder, model, inputs, outputs):
    meta = predictor_exporter.PredictorExportMeta(model.net, _weights(model), list(inputs), outputs)
    predictor_exporter.save_to_db("minidb", str(folder / "model.minidb"), meta)


def mobile_pair(folder, model, inputs, outputs):
    _write_pair(folder, *mobile_exporter.Export(workspace, model.net, _weights(model)))


def zoo_pair(folder, model, inputs, outputs):
    """As translated from Caffe: inputs first, filled with one zero, and a value_info.json."""
    init, predict = _init_net(_weights(model)), model.net.Proto()
    init.op.extend(core.CreateOperator("ConstantFill", [], blob, shape=[1]) for blob in inputs)
    predict.external_input[:] = [*inputs, *_weights(model)]
    predict.external_output[:] = outputs
    _write_pair(folder, init, predict, ("init_net.pb", "exec_net.pb"))
    codes = {"float32": 1, "uint8": 2, "int32": 6, "int64": 7}
    (folder / "value_info.json").write_text(json.dumps({k: [codes[v.dtype.name], v.shape] for k, v in inputs.items()}))


def zero_filled_pair(folder, model, inputs, outputs):
    """As the tutorials' save functions write it: inputs filled with zeros in their real shapes."""
    init = _init_net(_weights(model))
    init.op.extend(core.CreateOperator("ConstantFill", [], blob, shape=array.shape) for blob, array in inputs.items())
    _write_pair(folder, init, model.net.Proto(), ("model_init.pb", "model.pb"))


def whole_workspace_pair(folder, model, inputs, outputs):
    """Every external input is saved, and so the last batch too."""
    predict = model.net.Proto()
    _write_pair(folder, _init_net(predict.external_input), predict, ("x_init.model", "x.model"))


def undeclared_text_pair(folder, model, inputs, outputs):
    """As written by hand: neither inputs nor outputs are declared."""
    predict = caffe2_pb2.NetDef(op=model.net.Proto().op)
    names = "weights.pbtxt", "deploy.prototxt"
    _write_pair(folder, _init_net(_weights(model)), predict, names, lambda n: text_format.MessageToString(n).encode())


def build(root, architectures, layouts):
    results = {}
    for architecture in architectures:
        for layout in layouts:
            workspace.ResetWorkspace()
            model = model_helper.ModelHelper(architecture, arg_scope={"order": "NCHW"})
            cases, outputs = globals()[architecture](model)
            workspace.RunNetOnce(model.param_init_net)
            results[architecture, layout] = cases, run_net(model.net.Proto(), cases, outputs)
            folder = Path(root, architecture, layout)
            folder.mkdir(parents=True)
            globals()[layout](folder, model, cases[-1], outputs)
    return results
