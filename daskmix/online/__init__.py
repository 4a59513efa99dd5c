"""The parts of ``partial_fit``."""
