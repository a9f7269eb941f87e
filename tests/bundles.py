"""Bundles made on the spot."""

import itertools

import numpy as np

import doppio

_numbers = itertools.count()


def export(folder, net, inputs, outputs, parameters=None, **options):
    path = folder / f"model{next(_numbers)}.minidb"
    doppio.export(path, predict_net=net, parameters=parameters or {}, inputs=inputs, outputs=outputs, **options)
    return path


def load(folder, net, inputs, outputs, parameters=None, **options):
    return doppio.load(export(folder, net, inputs, outputs, parameters, **options))


def load_for(folder, net, arrays):
    """A predictor of the net's external outputs, with `arrays` as the example inputs."""
    shapes = {name: array.shape for name, array in arrays.items()}
    return load(folder, net, list(arrays), net.external_outputs, shapes=shapes)


def workspace_after(net, arrays):
    workspace = doppio.Workspace()
    for name, array in arrays.items():
        workspace.feed(name, array)
    workspace.run(net)
    return workspace


def eagerly(net, arrays, outputs):
    """What the references give, one operator at a time and with no pass applied."""
    workspace = workspace_after(net, arrays)
    return {name: workspace.fetch(name) for name in outputs}


def floats(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)
