"""Metrics, intervals and paired comparisons, without JAX."""
