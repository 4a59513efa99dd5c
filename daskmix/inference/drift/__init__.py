"""The tests that tell new rows from those of a fit."""
