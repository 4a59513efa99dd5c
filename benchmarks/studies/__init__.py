"""Measurements that take too long for the page, or that need other software."""
