import numpy as np
import pytest

import doppio


def test_a_child_reads_its_parent_and_keeps_its_writes_to_itself():
    parent = doppio.Workspace()
    parent.feed("w", np.array([1.0, -2.0], np.float32))
    child, net = doppio.Workspace(parent), doppio.Net()
    net.Relu("w", "w")
    net.Copy("w", "y")
    child.run(net)
    assert (child.fetch("w").tolist(), parent.fetch("w").tolist()) == ([1, 0], [1, -2])
    assert (child.blobs, parent.blobs, "y" in child, "y" in parent) == (["w", "y"], ["w"], True, False)


def test_feed_and_fetch_copy():
    workspace, array = doppio.Workspace(), np.zeros(2)
    workspace.feed("x", array)
    array[0] = workspace.fetch("x")[1] = 5
    assert workspace.fetch("x").tolist() == [0, 0]


def test_a_net_that_fails_changes_nothing():
    workspace, net = doppio.Workspace(), doppio.Net()
    workspace.feed("x", np.array([-1.0], np.float32))
    net.Relu("x", "x")
    net.Add(["x", "absent"], "y")
    with pytest.raises(doppio.Error, match="Add 'y': blob 'absent' does not exist"):
        workspace.run(net)
    assert workspace.fetch("x") == -1


def test_packed_weights_cannot_be_fetched():
    workspace, net = doppio.Workspace(), doppio.Net()
    workspace.feed("w", np.ones((2, 2), np.float32))
    net.FbGemmPack("w", "packed")
    workspace.run(net)
    with pytest.raises(doppio.Error, match="not a tensor"):
        workspace.fetch("packed")
