"""A multi-threaded inference server with native kernels."""
