"""Rewrites that make a graph of primitives cheaper to run."""
