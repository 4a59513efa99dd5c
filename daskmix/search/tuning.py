"""The constants of the search.

``python -m benchmarks.search --set NAME=VALUE`` measures what each one earns. "Off: 15/8" means
that with a value of 0, of 220 random problems of up to 200,000 rows (seeds from 2,000), 15 ended
over 10 nats lower and 8 over 10 nats higher. "Misses: 26" means that so many of 239
other problems (seeds from 20,000, of which 35 were chosen as hard) ended over 10 nats below a fit
from the true labels, against 23 with every stage on. Those with no figure are sizes and limits.
"""

ROWS = 8192
"""The fewest rows to search, if the data have so many."""
ROWS_A_FEATURE = 20
"""The fewest rows to search for each component and feature."""
CORESET = 0.2
"""The fraction of a large sample that is searched for rare clusters, if a merge is cheap.

Off: 3/1, of 73 problems of over 50,000 rows.
"""

PASSES = 10
"""The budget for doubtful moves and starts, in passes over all the rows."""
SECONDS = 0.5
"""The least budget, in the seconds that ``step_seconds`` predicts."""
IDLE = 4
"""The factor by which the budget grows while some component is not worth its cost by BIC."""
CLEAR = 0.1
"""Beyond the budget, moves must gain this part of a component's cost by BIC for each one spent."""
JUDGING = 40
"""The steps of EM that judging a model's moves is charged as."""
PATIENCE = 2
"""The races in a row that may fail before moves are given up."""

FIRST_STARTS = 2
"""The starts that every search races."""
MORE_STARTS = 6
"""The further starts, where the best maximum is in doubt. Misses: 27."""
SIMPLER = ("spherical", "tied")
"""The covariance types that are searched for starts, if a component has few rows for its size.

Misses: 26.
"""
SIMPLER_FROM = 8
"""The fewest features for which they are."""
RIVAL = 0.5
"""Moves are also made from the second best start, if less than this part of the budget is spent.

Misses: 24. On large data it pays: without it, ten components on 3 x 3 patches of photographs end
0.009 nat a row lower.
"""
MOVES = 3
"""The single moves in one race. Off: 75/5."""
RARE_STEPS = 9
"""The steps of a race among rows that the first search did not see. Off: 6/0."""
STEPS = 21
"""The steps of any other race."""
SETTLED = 0.003
"""The gain in two steps that ends a run, in nats for each root of a parameter."""
OPTIMISM = 20
"""A run is assumed to have at most this many times its recent gain left."""

CONCERN = 0.01
"""The responsibility below which a row plays no part in judging a component's moves."""
PARTIAL_STEPS = 3
"""The steps of partial EM by which splits are ranked."""
HOPE = 0.25
"""A move is raced if its split gains this fraction of what its merge loses."""
HALVES = True
"""Whether to split each component across its longest axis. Off: 15/8."""
CUTS = True
"""Whether to split each component across its least Gaussian direction. Off: 5/2."""
WORST_ROWS = True
"""Whether to split each component between its worst rows and the others. Off: 9/4."""
OUTLIERS = True
"""Whether to split a small copy off each component, among its farthest rows. Off: 4/1."""
COPIES, OUTER_ROWS = 48, 512
"""The copies that are tried, and the number of those rows."""
DENSE_CELLS = 2
"""The proposals of a component where the rows are denser than the model. Off: 6/7.

The random problems have no tight clump inside a broad cluster. Without these proposals, nine tests
of such clumps fail.
"""
TRIMMINGS = 1
"""The best splits of which one part is also tried alone. Off: 3/0."""
REGROUPINGS = 3
"""The rounds in which the rows of very small components are reassigned by distance.

Off: 9/4, together with 277 problems from seed 0.
"""
FOLDS = 4
"""The folds in which rows are reassigned by components that were fitted without them. Off: 7/4."""

USUAL_STEPS = 5
"""The steps on all the rows after which a fit is checked for spare components."""
