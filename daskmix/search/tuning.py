"""The constants of the search.

``python -m benchmarks.search --set NAME=VALUE`` measures what each one earns.
"""

ROWS = 8192
"""The fewest rows to search, if the data have so many."""
FIRST_STARTS = 2
"""The starts that every search races."""
MORE_STARTS = 4
"""The starts of each further race, where the best maximum is in doubt."""
MOVES = 3
"""The single moves in one race."""
PARTIAL_STEPS = 3
"""The steps of partial EM by which splits are ranked."""
HOPE = 0.25
"""A move is raced if its split gains this fraction of what its merge loses."""
CLEAR = 0.1
"""Moves are raced beyond the budget if they gain this fraction of a component's cost by BIC."""
PATIENCE = 2
"""The races in a row that may fail before moves, or further starts, are given up."""
PASSES = 10
"""The budget for doubtful moves and starts, in passes over all the rows."""
SECONDS = 0.5
"""The least budget, in the seconds that ``step_seconds`` predicts."""
SETTLED = 0.003
"""The gain in two steps that ends a run, in nats for each root of a parameter."""
OPTIMISM = 20
"""A run is assumed to have at most this many times its recent gain left."""
FORESIGHT = 2.0
"""A split is credited with this many times what its last partial step gained."""
HALVES, CUTS, OUTLIERS, WORST_ROWS = True, True, True, True
"""Whether to split each component across its longest axis, across its least Gaussian direction,
around its worst row, and between its worst rows and the others."""
DENSE_CELLS = 2
"""The proposals of a component where the rows are denser than the model."""
RARE_STEPS = 9
"""The steps of a race among rows that the first search did not see."""
STEPS = 21
"""The steps of any other race."""
ROWS_A_FEATURE = 20
"""The fewest rows to search for each component and feature."""
COPIES, OUTER_ROWS = 48, 512
"""The copies of a component that start among its farthest rows, and the number of those rows."""
TRIMMINGS = 1
"""The best splits of which one part is also tried alone."""
CORESET = 0.2
"""The least fraction of a large sample that is searched for rare clusters."""
IDLE = 4
"""The factor by which the budget grows while some component explains nothing."""
REGROUPINGS = 3
"""The rounds in which the rows of very small components are reassigned by distance."""
FOLDS = 4
"""The folds in which rows are reassigned by components that were fitted without them."""
USUAL_STEPS = 5
"""The steps on all the rows after which a fit is checked for spare components."""
