"""Finding the best maximum: starts, short runs and moves, and the plan of a whole fit."""
