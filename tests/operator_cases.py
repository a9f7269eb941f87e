"""Single operators with the results that real Caffe2 gave; tests/data/caffe2/README.md has the layout."""

import collections
from dataclasses import dataclass

import numpy as np
import pytest

import doppio
from doppio.formats.caffe2.messages import op_from_bytes
from doppio.graph.net import Net
from tests.corpus import CAFFE2, assert_all_match


@dataclass
class Case:
    name: str
    ops: list
    inputs: dict
    outputs: dict | None  # None where Caffe2 raised

    def check(self, run):
        """`run` takes the case and gives the outputs by name."""
        if self.outputs is None:
            with pytest.raises(doppio.Error):
                run(self)
        else:
            assert_all_match(run(self), self.outputs)

    @property
    def output_names(self):
        return list(self.ops[-1].outputs if self.outputs is None else self.outputs)


def read_cases(folder):
    """By operator type."""
    fields = collections.defaultdict(dict)
    for path in sorted((CAFFE2 / folder).glob("*.npz")):
        with np.load(path) as archive:
            for key in archive:
                type, number, field = key.split("/", 2)
                fields[type, int(number)][field] = archive[key]
    cases = collections.defaultdict(list)
    for (type, number), case in sorted(fields.items()):
        ops = [op_from_bytes(case[field].tobytes()) for field in ("setup", "op") if field in case]
        outputs = None if "error" in case else _blobs(case, "out/")
        cases[type].append(Case(f"{type}/{number}", ops, _blobs(case, "in/"), outputs))
    return dict(cases)


def _blobs(case, prefix):
    return {field.removeprefix(prefix): array for field, array in case.items() if field.startswith(prefix)}


def run_in_workspace(case):
    workspace = doppio.Workspace()
    for name, array in case.inputs.items():
        workspace.feed(name, array)
    workspace.run(Net(ops=case.ops))
    return {name: workspace.fetch(name) for name in case.ops[-1].outputs if name in workspace}
