"""Seconds and memory of every command and Python function."""
