"""Reading rows from wherever they are, and giving results back in the same shape."""
