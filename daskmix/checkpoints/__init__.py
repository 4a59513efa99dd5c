"""Saving the progress of long work, and resuming it."""
