"""Random single operators, mostly valid, and what real Caffe2 makes of them.

They stay clear of what Caffe2 leaves undefined, such as an index that it does not check.
"""

import zlib

from doppio.formats.caffe2.messages import net_to_bytes
from doppio.graph.net import Net
from tests.oracle import real_caffe2
from tests.oracle.random_operators import arithmetic, layers, shapes, sparse  # noqa: F401
from tests.oracle.random_operators.dice import GENERATORS, Dice


def ask_caffe2(types, seeds):
    """The cases by type, without those on which Caffe2 crashes."""
    drawn = [GENERATORS[type](Dice(type, seed, zlib.crc32(type.encode()))) for type in types for seed in seeds]
    answers = real_caffe2.call("operators.run_each", [(net_to_bytes(Net(ops=case.ops)), case.inputs) for case in drawn])
    cases = {type: [] for type in types}
    for case, answer in zip(drawn, answers, strict=True):
        if answer is not None:
            case.outputs, case.error = (
                (None, answer.split("(Error from")[0]) if isinstance(answer, str) else (answer, "")
            )
            cases[case.ops[-1].type].append(case)
    return cases
