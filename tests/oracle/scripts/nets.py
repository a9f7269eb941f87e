"""Runs and differentiates serialized nets."""

from caffe2.proto import caffe2_pb2
from caffe2.python import core, workspace
from predictors import run_net


def run_nets(jobs):
    """For each (net, list of feeds, outputs), the outputs for each feed. A failure comes back as its message."""
    results = []
    for data, cases, outputs in jobs:
        workspace.ResetWorkspace()
        net = caffe2_pb2.NetDef.FromString(data)
        net.name = "net"
        try:
            results.append(run_net(net, cases, outputs))
        except RuntimeError as error:
            results.append(str(error))
    return results


def add_gradients(jobs):
    """For each (net, ys), the net with its gradient operators, or None where Caffe2 has no rule."""
    results = []
    for data, ys in jobs:
        net = core.Net(caffe2_pb2.NetDef.FromString(data))
        try:
            net.AddGradientOperators(ys)
            results.append(net.Proto().SerializeToString())
        except Exception:
            results.append(None)
    return results
