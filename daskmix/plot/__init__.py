"""Pictures of a fit. Each function draws on matplotlib axes, and returns them."""

from daskmix.plot.curves import convergence, criterion
from daskmix.plot.histograms import histogram
from daskmix.plot.planes import contours
from daskmix.plot.projections import pca, tsne
from daskmix.plot.quantiles import qq
from daskmix.plot.shares import weights

__all__ = ["contours", "convergence", "criterion", "histogram", "pca", "qq", "tsne", "weights"]
