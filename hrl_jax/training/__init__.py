"""The training step and loop, losses, optimizers and checkpoints."""
