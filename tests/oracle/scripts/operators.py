"""Runs single operators."""

import multiprocessing
import os
import signal
import tempfile

import exchange
from caffe2.proto import caffe2_pb2
from caffe2.python import workspace


def _run(serialized_net, inputs):
    net = caffe2_pb2.NetDef.FromString(serialized_net)
    workspace.C.reset_workspace(".")
    for name, array in inputs.items():
        workspace.FeedBlob(name, array)
    try:
        for op in net.op:
            if not workspace.C.run_operator_once(op.SerializeToString()):
                return "the operator returned false"
    except (RuntimeError, IndexError, ValueError) as error:
        return str(error)
    outputs = {}
    for name in net.op[-1].output:
        try:
            outputs[name] = workspace.FetchBlob(name)
        except RuntimeError:  # a tensor that was never given a type
            continue
    return {name: array for name, array in outputs.items() if hasattr(array, "shape")}


def _run_the_rest(paths, cases):
    for path, case in zip(paths, cases):
        if not os.path.exists(path):
            exchange.save(path, None)  # stays if the process dies
            signal.alarm(10)
            exchange.save(path, _run(*case))


def run_each(cases):
    """For each net and its inputs: the outputs, or the error as text, or None if Caffe2 crashed or hung."""
    with tempfile.TemporaryDirectory() as folder:
        paths = [os.path.join(folder, str(number)) for number in range(len(cases))]
        while not all(map(os.path.exists, paths)):
            child = multiprocessing.Process(target=_run_the_rest, args=(paths, cases))
            child.start()
            child.join()
            if child.exitcode > 0:
                raise RuntimeError("a case could not be run")
        return [exchange.load(path) for path in paths]
