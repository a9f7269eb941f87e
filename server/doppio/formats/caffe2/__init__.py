"""Caffe2 predictor bundles and init/predict pairs."""
