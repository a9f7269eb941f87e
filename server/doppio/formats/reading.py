"""The one way in for every model file."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path

from doppio._errors import Error, blaming
from doppio.formats.caffe2 import discovery, minidb, pairs
from doppio.formats.caffe2.bundle import Bundle
from doppio.formats.files import Progress, StrPath, as_path, foreign_kind, head_of
from doppio.formats.model import Model
from doppio.formats.onnx import discovery as onnx_discovery


def read_model(path: StrPath, *, init: StrPath | None = None, progress: Progress | None = None) -> Model:
    """Reads the model in a file or folder, whatever the files are called. `init` names the init net of a pair."""
    source = as_path(path)
    onnx_file = onnx_discovery.find(source) if init is None else None
    name = Path(os.path.abspath(source)).name if os.path.isdir(source) else source.stem
    if onnx_file:
        from doppio.formats.onnx import reading as onnx_reading  # slow to import

        if onnx_file != source and _holds_caffe2(source):
            raise Error(f"{source}: expected one model, found {onnx_file.name} and a Caffe2 one; name the file to use")
        return onnx_reading.read(onnx_file, name, progress)
    try:
        found = discovery.find(source, None if init is None else as_path(init), progress)
    except Error:
        if source.suffix != ".onnx" or init is not None or not os.path.isfile(source):
            raise
        kind = foreign_kind(head_of(source)) or "something else, or damaged at its start"
        raise Error(f"{source}: expected an ONNX model, but the file is {kind}") from None
    if isinstance(found, Path):
        bundle = minidb.read(found, progress)
        with blaming(found):
            return bundle.to_model(name)
    return pairs.to_model(name, *found)


def _holds_caffe2(folder: Path) -> bool:
    with contextlib.suppress(Error):
        return bool(discovery.find(folder, None, None))
    return False


def read_bundle(path: StrPath, *, init: StrPath | None = None, progress: Progress | None = None) -> Bundle:
    """Reads a Caffe2 model with all that it takes to write it back as a minidb."""
    found = discovery.find(as_path(path), None if init is None else as_path(init), progress)
    return minidb.read(found, progress, keep_other_records=True) if isinstance(found, Path) else pairs.to_bundle(*found)
