"""The one way in for every model file."""

from __future__ import annotations

import os
from pathlib import Path

from doppio.formats.caffe2 import discovery, minidb, pairs
from doppio.formats.files import Progress, StrPath, as_path, blaming
from doppio.formats.model import Model


def read_model(path: StrPath, *, init: StrPath | None = None, progress: Progress | None = None) -> Model:
    """Reads the model in a file or folder, whatever the files are called. `init` names the init net of a pair."""
    source = as_path(path)
    found = discovery.find(source, None if init is None else as_path(init))
    name = Path(os.path.abspath(source)).name if source.is_dir() else source.stem
    if isinstance(found, Path):
        bundle = minidb.read(found, progress)
        with blaming(found):
            return bundle.to_model(name)
    model = pairs.to_model(name, *found)
    if progress:
        size = sum(file.path.stat().st_size for file in found if file)
        progress(size, size)
    return model
