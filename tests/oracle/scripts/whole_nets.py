"""Recurrent nets and control flow, as Caffe2's own builders make them. Each returns its cases and its outputs."""

from pathlib import Path

import numpy as np
from caffe2.python import brew, gru_cell, model_helper, rnn_cell, workspace
from caffe2.python.attention import AttentionType
from caffe2.python.net_builder import NetBuilder, ops
from predictors import run_net
from user_models import floats, predictor_bundle, undeclared_text_pair


def _inputs(model, *names):
    return [model.net.AddExternalInput(name) for name in names]


def _sequences(steps=(3, 6), **states):
    batches = zip(steps, ([3, 1], [2, 3, 0], [0]))
    return [
        {"x": floats(t, len(n), 3), "lengths": np.int32(n), **{k: floats(1, len(n), s) for k, s in states.items()}}
        for t, n in batches
    ]


def stacked_lstm(model):
    return _sequences((3, 6, 0)), rnn_cell.LSTM(model, *_inputs(model, "x", "lengths"), None, 3, [4, 5], "lstm")


def normalized_milstm(model):
    x, lengths, *states = _inputs(model, "x", "lengths", "h", "c")
    return _sequences(h=4, c=4), rnn_cell.LayerNormMILSTM(model, x, lengths, states, 3, 4, "lstm", forget_bias=1.0)


def unrolled_lstm(model):
    x, lengths, *states = _inputs(model, "x", "lengths", "h", "c")
    return _sequences((3, 3), h=4, c=4), rnn_cell.LSTM(model, x, lengths, states, 3, 4, "l", static_rnn_unroll_size=3)


def bidirectional_gru(model):
    x, lengths, state = _inputs(model, "x", "lengths", "h")
    ahead, _ = gru_cell.GRU(model, x, lengths, [state], 3, 4, "ahead")
    back, _ = gru_cell.GRU(model, model.net.ReversePackedSegs([x, lengths]), lengths, [state], 3, 4, "back")
    both, _ = model.net.Concat([ahead, model.net.ReversePackedSegs([back, lengths])], ["y", "sizes"], axis=2)
    return _sequences(h=4), [both]


def attention(model):
    *decoder, encoded = _inputs(model, "x", "lengths", "h", "c", "context", "encoded")
    outputs = rnn_cell.LSTMWithAttention(model, *decoder, 5, encoded, None, 3, 4, "a", AttentionType.Recurrent)
    return [
        {**case, "encoded": floats(7, len(case["lengths"]), 5)} for case in _sequences(h=4, c=4, context=5)
    ], outputs


def brew_cond(model):
    _, flag = _inputs(model, "x", "flag")
    branches = [model_helper.ModelHelper(name, param_model=model) for name in ("then", "else")]
    for branch, width in zip(branches, (4, 2)):
        branch.net.Tanh(brew.fc(branch, "x", f"fc{width}", 3, width), "y")
    model.net.ConstantFill([], "y", shape=[1])
    brew.cond(model, flag, ["x", "y", *map(str, model.params)], *branches)
    return [{"x": floats(rows, 3), "flag": np.array(flag)} for rows, flag in ((2, True), (3, False), (0, True))], ["y"]


def nested_control(model):
    _inputs(model, "x", "limit")
    with NetBuilder(_use_control_ops=True, initial_scope=["x", "limit"]) as builder:
        ops.Copy(ops.Const(0), "i")
        ops.Copy("x", "y")
        with ops.WhileNet():
            with ops.Condition():
                ops.LE([ops.Add(["i", ops.Const(1)], "i"), "limit"])
            with ops.IfNet(ops.GT([ops.SumElements("y"), ops.Const(0.0, dtype=np.float32)])):
                ops.Scale("y", "y", scale=-0.5)
            with ops.Else():
                ops.Abs(ops.Tile("y", tiles=2, axis=0), "y")
    for net in builder.get():
        model.net.AppendNet(net)
    return [{"x": floats(2, 3), "limit": np.array(limit)} for limit in (3, 0, 4)], ["y", "i"]


def build(root, architectures):
    """Saves each in the folders `bundle` and `pair`, and gives its cases with their results."""
    built = {}
    for architecture in architectures:
        workspace.ResetWorkspace()
        model = model_helper.ModelHelper(architecture)
        cases, outputs = globals()[architecture](model)
        outputs = list(map(str, outputs))
        workspace.RunNetOnce(model.param_init_net)
        predict = model.net.Proto()
        predict.external_input.extend(set(map(str, model.params)).difference(predict.external_input))
        built[architecture] = cases, run_net(predict, cases, outputs)
        for name, save in ("bundle", predictor_bundle), ("pair", undeclared_text_pair):
            folder = Path(root, architecture, name)
            folder.mkdir(parents=True)
            save(folder, model, cases[0], outputs)
    return built
