"""Deriving gradient operators from forward operators."""
