"""The columns of an input: their names, kinds and roles, and what a model remembers of them."""
