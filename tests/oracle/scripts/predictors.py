"""Opens model files as Caffe2's users do."""

import numpy as np
from caffe2.proto import caffe2_pb2
from caffe2.python import core, workspace
from caffe2.python.predictor import predictor_exporter
from caffe2.python.predictor import predictor_py_utils as contents


def table_of_contents(path):
    """The MetaNetDef as Caffe2's own schema prints it."""
    workspace.ResetWorkspace()
    return str(predictor_exporter.load_from_db(path, "minidb"))


def run_bundle(path, cases, name=""):
    """Operators that ask for a GPU run on the CPU."""
    workspace.ResetWorkspace()
    meta = predictor_exporter.load_from_db(path, "minidb", core.DeviceOption(caffe2_pb2.CPU))
    global_init, predict_init, predict = (
        contents.GetNet(meta, contents.get_comp_name(f"{kind}_NET_TYPE", name))
        for kind in ("GLOBAL_INIT", "PREDICT_INIT", "PREDICT")
    )
    for op in predict.op:
        if op.type in ("CopyCPUToGPU", "CopyGPUToCPU"):
            op.type = "Copy"
    workspace.RunNetOnce(global_init)
    workspace.RunNetOnce(predict_init)
    return run_net(predict, cases, contents.GetBlobs(meta, contents.get_comp_name("OUTPUTS_BLOB_TYPE", name)))


def run_bundles(jobs):
    """Many calls of `run_bundle` for the price of one start-up. A failure comes back as its message."""
    results = []
    for job in jobs:
        try:
            results.append(run_bundle(*job))
        except RuntimeError as error:
            results.append(str(error).splitlines()[0])
    return results


def run_net(net, cases, outputs):
    """The outputs for each dict of inputs, in the current workspace. Outputs that stay unset are left out."""
    results = []
    for inputs in cases:
        for blob, array in inputs.items():
            workspace.FeedBlob(blob, array.astype(object) if array.dtype.kind == "S" else array)
        if not results:
            workspace.CreateNet(net, overwrite=True)
        workspace.RunNet(net.name)
        fetched = {blob: workspace.FetchBlob(blob) for blob in outputs}
        results.append({blob: array for blob, array in fetched.items() if isinstance(array, np.ndarray)})
    return results
