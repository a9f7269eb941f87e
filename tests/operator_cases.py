"""Single operators with the results that real Caffe2 gave; tests/data/caffe2/README.md has the layout."""

import collections
from dataclasses import dataclass

import numpy as np

import doppio
from doppio.formats.caffe2.messages import op_from_bytes
from doppio.graph.net import Net
from tests.corpus import CAFFE2, assert_matches


@dataclass
class Case:
    name: str
    ops: list
    inputs: dict
    outputs: dict | None  # None where Caffe2 raised
    error: str = ""

    def __str__(self):
        inputs = ", ".join(f"{array.dtype}{list(array.shape)}" for array in self.inputs.values())
        return f"{self.name} {self.ops[-1].args} on {inputs}"

    def check(self, run):
        """`run` takes the case and gives the outputs by name."""
        try:
            outputs = run(self)
        except doppio.Error as error:
            assert self.outputs is None, f"{self}: refused with: {error}"
        else:
            assert self.outputs is not None, f"{self}: accepted, but Caffe2 says: {self.error}"
            assert outputs.keys() == self.outputs.keys(), self
            for name, array in self.outputs.items():
                assert_matches(outputs[name], array, f"{self}: {name}")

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
        cases[type].append(Case(f"{type}/{number}", ops, _blobs(case, "in/"), outputs, str(case.get("error"))))
    return dict(cases)


def _blobs(case, prefix):
    return {field.removeprefix(prefix): array for field, array in case.items() if field.startswith(prefix)}


def run_in_workspace(case):
    workspace = doppio.Workspace()
    for name, array in case.inputs.items():
        workspace.feed(name, array)
    workspace.run(Net(ops=case.ops))
    return {name: workspace.fetch(name) for name in case.ops[-1].outputs if name in workspace}


def load_as_bundle(case, path, *, stored=()):
    """The inputs in `stored` are parameters. The bundle says nothing about the others."""
    parameters = {name: case.inputs[name] for name in stored}
    fed = [name for name in case.inputs if name not in stored]
    doppio.export(path, Net(ops=case.ops), parameters, fed, case.output_names)
    return doppio.load(path)


def run_as_bundle(case, path, *, stored=()):
    fed = {name: array for name, array in case.inputs.items() if name not in stored}
    return load_as_bundle(case, path, stored=stored).run(fed)


def ways_to_run(folder):
    """Eagerly, with every size symbolic, and as models do it: with one input fed and the weights stored."""
    path = folder / "case.minidb"
    return {
        "workspace": run_in_workspace,
        "fed": lambda case: run_as_bundle(case, path),
        "stored": lambda case: run_as_bundle(case, path, stored=_weights(case)),
    }


def _weights(case):
    names = list(case.inputs)
    return names[:1] if case.ops[-1].type.startswith("SparseLengths") else names[1:]
