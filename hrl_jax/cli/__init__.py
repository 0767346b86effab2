"""One file a command: flags in, text out."""
