"""Choosing, judging and watching models: functions of a model and data."""
