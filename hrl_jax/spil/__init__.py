"""Frozen descriptors, and what follows from them without a gradient step."""
