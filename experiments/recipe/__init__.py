"""What the default recipe is worth beside an expert's PyTorch script."""
