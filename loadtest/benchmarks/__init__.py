"""Benchmarks of doppio's public API, most of them beside real Caffe2. docs/benchmarks.md has the method."""
