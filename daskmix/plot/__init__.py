"""Pictures of a fit. Each function draws on matplotlib axes, and returns them.

A plot reads the rows once, or twice if outliers or skew left its bins too wide or most rows were
skipped. Samples are uniform, the same for any chunking, and limited to 1 million rows and 20
million values. Axes leave out far outliers, and a caption gives their share. A dot has the colour
of its most probable component and an area that follows its weight; rounded values are jittered.
A model with clusters is drawn by cluster.

Skewed amounts get a logarithmic axis: those of which a third, not counting zeros, would crowd into
a tenth of a linear one. Where there are zeros or negative values, the axis is linear near zero.

With covariates, densities use the mixing weights averaged over a sample. Counts and levels are
drawn as probabilities; levels have no QQ plot or contours, and only the 30 commonest are drawn. A
regression's density is averaged over its predictors. Noise is grey, and empty Bayesian components
are left out. Standardised or winsorised features are drawn in their own units, after any clipping.
"""

from daskmix.plot.contour_plots import contours
from daskmix.plot.curves import convergence, criterion
from daskmix.plot.histograms import histogram
from daskmix.plot.merge_tree import tree
from daskmix.plot.mixing_weights import effects, weights
from daskmix.plot.projections import pca, tsne
from daskmix.plot.quantiles import qq

__all__ = [
    "contours",
    "convergence",
    "criterion",
    "effects",
    "histogram",
    "pca",
    "qq",
    "tree",
    "tsne",
    "weights",
]
