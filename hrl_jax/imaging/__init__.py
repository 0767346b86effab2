"""Pure functions of pixels."""
