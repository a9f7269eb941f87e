"""With no options, every request that is made up for a model of doppio's is valid, whatever its blobs are called."""

import numpy as np
import onnx.parser
import pytest
from onnx import numpy_helper

import doppio
from doppio.runtime.loading import load_model
from doppio_loadtest import samples
from tests.bundles import export, floats
from tests.corpus import BUNDLE_INDEX, BUNDLES
from tests.loadtest.fakes import targeting
from tests.loadtest.test_samples import sent


@pytest.fixture
def requests_for(doppio_server):
    """Generated requests, all of which the server has taken."""

    def generate(path, batch=None, shapes=None):
        model = load_model(path)
        with targeting(doppio_server(model).address, model.name) as target:
            chosen = samples.generated(target, batch, shapes or {}, seed=0).samples[:24]
            assert [target.probe(sample.request) for sample in chosen] == [None] * len(chosen)
        return [sent(sample) for sample in chosen]

    return generate


def values(requests, name):
    return np.concatenate([request[name].ravel() for request in requests])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", BUNDLE_INDEX)
def test_every_bundle_of_the_corpus(requests_for, name):
    assert requests_for(BUNDLES / name)


@pytest.mark.parametrize("batch", [None, 5])
def test_ids_cover_their_tables_in_bags_of_varying_length(requests_for, batch):
    requests = requests_for(BUNDLES / "dlrm_small", batch)
    assert {request["dense"].shape for request in requests} == {(batch or 1, 13)}
    assert set(values(requests, "ids_3")) == set(range(33))
    assert len(set(values(requests, "lengths_0"))) > 5


def test_a_given_shape_settles_the_inputs_that_go_with_it(requests_for):
    request = requests_for(BUNDLES / "dlrm_small", shapes={"dense": (4, 13), "ids_1": (3,)})[0]
    assert (request["lengths_0"].shape, request["weights_1"].shape, request["lengths_1"].sum()) == ((4,), (3,), 3)


def test_sizes_come_from_the_exporters_example(requests_for):
    assert requests_for(BUNDLES / "convnet_nhwc")[0]["data"].shape == (1, 14, 18, 3)
    assert requests_for(BUNDLES / "lstm_tiny", batch=3)[0]["data"].shape == (4, 3, 6)


def shared_ids(net):
    return net.Add([net.SparseLengthsSum(["t50", "a", "b"]), net.SparseLengthsMean(["t7", "a", "b"])])


def shared_lengths(net):
    return net.Add([net.SparseLengthsSum(["t50", "a", "b"]), net.SparseLengthsSum(["t7", "c", "b"])])


def gathered_then_pooled(net):
    return net.LengthsSum([net.Gather(["t50", "a"]), "b"])


def nested_lists(net):
    return net.LengthsSum([net.SparseLengthsSum(["t50", "a", "b"]), "c"])


def packed(net):
    return net.PackSegments(["b", net.Gather(["t50", "a"])])


def segments_from_lengths(net):
    return net.SortedSegmentSum([net.Gather(["t50", "a"]), net.LengthsToSegmentIds("b")])


def segment_ids(net):
    return net.SortedSegmentSum([net.Gather(["t50", "a"]), "b"])


def shifted_ids(net):
    return net.SparseLengthsSum(["t50", net.Add(["a", "forty"], broadcast=1), "b"])


def fixed_bags(net):
    lengths = net.ConstantFill("b", value=3, dtype=2)
    return net.SparseLengthsWeightedSum(["t50", "c", "a", lengths])


def sliced_lengths(net):
    columns = net.Split("b", 2, axis=1)
    bags = [net.SparseLengthsSum(["t50", ids, net.FlattenToVec(each)]) for ids, each in zip("ac", columns, strict=True)]
    return net.Add(bags)


def one_hot(net):
    return net.OneHot(["a", "forty"])


def merged(net):
    lengths, ids = net.MergeIdLists(["b", "a", "d", "c"], 2)
    return net.SparseLengthsSum(["t50", ids, lengths])


def hashed(net):
    return net.SparseLengthsSum(["t50", net.IndexHash("a", modulo=50), "b"])


def sparse_features(net):
    return net.BatchSparseToDense(["b", "a", "c"], dense_last_dim=30)


def masked_features(net):
    dense = net.SparseToDenseMask(["c", "d", net.ConstantFill([], shape=[], value=0.0), "e"], mask=[1, 2, 3, 4])
    return net.Add([dense, net.SparseLengthsSum(["t50", "a", "b"])])


def ranges(net):
    ids, lengths = net.GatherRanges(["a", "b"], 2)
    return net.SparseLengthsSum(["t50", ids, lengths])


def positional_weights(net):
    weights = net.ConstantFill([], shape=[12], value=0.5)
    return net.SparseLengthsPositionalWeightedSum(["t50", weights, "a", "b"])


def packed_short(net):
    return net.PackSegments(["b", net.Gather(["t50", "a"])], max_length=2)


def tiled(net):
    return net.Mul([net.LengthsTile([net.Gather(["t7", "c"]), "b"]), net.Gather(["t50", "a"])])


def flattened_ids(net):
    return net.SparseLengthsSum(["t50", net.FlattenToVec("a"), "b"])


def joined_lists(net):
    ids, lengths = (net.Concat([*names], 2, axis=0)[0] for names in ("ac", "bd"))
    return net.SparseLengthsSum(["t50", ids, lengths])


def best_of_the_scores(net):
    _, best = net.TopK(net.SparseLengthsSum(["t50", "a", "b"]), 2, k=2)
    return net.Gather(["t7", best])


# Each with the bound of the ids in "a".
RANKING_NETS = {
    positional_weights: 50,
    packed_short: 50,
    tiled: 50,
    flattened_ids: 50,
    joined_lists: 50,
    merged: 50,
    hashed: 2**31,
    sparse_features: 30,
    masked_features: 50,
    ranges: 50,
    best_of_the_scores: 50,
    shared_ids: 7,
    shared_lengths: 50,
    gathered_then_pooled: 50,
    nested_lists: 50,
    packed: 50,
    segments_from_lengths: 50,
    segment_ids: 50,
    shifted_ids: 10,
    fixed_bags: 50,
    sliced_lengths: 50,
    one_hot: 40,
}


@pytest.mark.parametrize("batch", [None, 4])
@pytest.mark.parametrize("build", RANKING_NETS)
def test_the_ways_that_nets_use_ids(requests_for, tmp_path, build, batch):
    net = doppio.Net("ranking")
    output = build(net)
    read = {name for op in net.ops for name in op.inputs}
    parameters = {"t50": floats(50, 4), "t7": floats(7, 4), "forty": np.int64([40])}
    used = {name: array for name, array in parameters.items() if name in read}
    shapes = dict.fromkeys("abcd", (2,)) if build is joined_lists else None  # no operator there shows a rank
    path = export(tmp_path, net, sorted(read & set("abcde")), [output], used, shapes=shapes)
    ids = values(requests_for(path, batch), "a")
    assert RANKING_NETS[build] / 2 < ids.max() < RANKING_NETS[build]


def test_an_onnx_encoder_with_few_positions(requests_for, tmp_path):
    model = onnx.parser.parse_model("""
        <ir_version: 9, opset_import: ["": 17]>
        encoder (int64[b, t] p, int64[b, t] q, int64[b, t] r) => (float[b, t, 4] y)
        <int64[1] zero = {0}, int64[1] two = {2}> {
            length = Shape <start = 1> (p)
            words = Gather(vocabulary, p)
            kinds = Gather(types, q)
            places = Slice(positions, zero, length)
            both = Add(words, kinds)
            all = Add(both, places)
            mask = Cast <to = 1> (r)
            column = Unsqueeze(mask, two)
            y = Mul(all, column)
        }
    """)
    tables = {"vocabulary": floats(1000, 4), "types": floats(2, 4), "positions": floats(40, 4)}
    model.graph.initializer.extend(numpy_helper.from_array(table, name) for name, table in tables.items())
    onnx.save(model, tmp_path / "encoder.onnx")
    requests = requests_for(tmp_path / "encoder.onnx")
    assert requests[0]["p"].shape == (1, 32)
    assert values(requests, "p").max() > 900
    assert (set(values(requests, "q")), set(values(requests, "r"))) == ({0, 1}, {1})
