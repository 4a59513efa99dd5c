"""Writing stores and results: ``dm.convert``, and the output of ``daskmix predict``."""
