"""Backbones, their shared layers and pretrained weights."""
