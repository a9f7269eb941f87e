"""Records real Caffe2 on random operators that the corpus lacks. Run it with `python -m`."""

import numpy as np

from doppio._protos import message_class
from doppio.formats.caffe2.messages import net_to_bytes
from doppio.graph.net import Net
from tests.corpus import CAFFE2
from tests.operator_cases import RANKING_OPERATORS, read_cases
from tests.oracle.random_operators import GENERATORS, ask_caffe2


def _fields(case):
    (op,) = message_class("caffe2", "caffe2.NetDef").FromString(net_to_bytes(Net(ops=case.ops))).op
    yield "op", np.frombuffer(op.SerializeToString(), np.uint8)
    if case.outputs is None:
        yield "error", np.array("Caffe2 raised")
    for prefix, blobs in (("in", case.inputs), ("out", case.outputs or {})):
        for name, array in blobs.items():
            yield f"{prefix}/{name}", array.astype(bytes) if array.dtype == object else array


def _record(name, types, count):
    cases = [case for drawn in ask_caffe2(sorted(types), range(count)).values() for case in drawn]
    arrays = {f"{case.name}/{field}": array for case in cases for field, array in _fields(case)}
    np.savez_compressed(CAFFE2 / "random_ops" / name, **arrays)


if __name__ == "__main__":
    _record("ranking", RANKING_OPERATORS, 16)
    _record("others", GENERATORS.keys() - read_cases("ops").keys() - RANKING_OPERATORS, 4)
