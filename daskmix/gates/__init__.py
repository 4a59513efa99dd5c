"""Models of the weights."""
