"""A multi-threaded inference server with native kernels."""

from doppio import examples
from doppio._errors import Error
from doppio.formats.caffe2.authoring import Net
from doppio.formats.caffe2.exporting import export
from doppio.graph.net import DeviceOption
from doppio.runtime.workspace import Workspace

__all__ = ["DeviceOption", "Error", "Net", "Workspace", "examples", "export"]
