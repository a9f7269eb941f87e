"""The one way in for every model file."""

from __future__ import annotations

import os
from pathlib import Path

from doppio._errors import blaming
from doppio.formats.caffe2 import discovery, minidb, pairs
from doppio.formats.caffe2.bundle import Bundle
from doppio.formats.files import Progress, StrPath, as_path
from doppio.formats.model import Model


def read_model(path: StrPath, *, init: StrPath | None = None, progress: Progress | None = None) -> Model:
    """Reads the model in a file or folder, whatever the files are called. `init` names the init net of a pair."""
    source = as_path(path)
    found = discovery.find(source, None if init is None else as_path(init), progress)
    name = Path(os.path.abspath(source)).name if source.is_dir() else source.stem
    if isinstance(found, Path):
        bundle = minidb.read(found, progress)
        with blaming(found):
            return bundle.to_model(name)
    return pairs.to_model(name, *found)


def read_bundle(path: StrPath, *, init: StrPath | None = None, progress: Progress | None = None) -> Bundle:
    """Reads a Caffe2 model with all that it takes to write it back as a minidb."""
    found = discovery.find(as_path(path), None if init is None else as_path(init), progress)
    return minidb.read(found, progress, keep_other_records=True) if isinstance(found, Path) else pairs.to_bundle(*found)
