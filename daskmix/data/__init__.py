"""Reading rows from wherever they are, and giving results back in the same shape.

``formats`` describes an input as a table, ``schema`` gives its columns their roles, and ``reading``
makes a ``Source`` whose partitions load blocks of rows. ``encoding`` turns those into tiles.
"""
