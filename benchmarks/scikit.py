"""scikit-learn's estimator, with a stopwatch."""

import time

from sklearn.mixture import GaussianMixture


class Timed(GaussianMixture):
    """Notes in ``ends_`` when each iteration ends."""

    def _print_verbose_msg_iter_end(self, *_):
        self.ends_ = [*getattr(self, "ends_", []), time.perf_counter()]
