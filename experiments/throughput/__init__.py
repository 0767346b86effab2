"""Images a second, beside PyTorch with timm, on generated images and random weights."""
