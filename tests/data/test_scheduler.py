import dask
import distributed  # noqa: F401  (a client is looked for only once this is imported)

from daskmix.data.scheduler import compute, current_client


def test_a_scheduler_that_is_a_method_is_used_but_is_no_client():
    class Counting:
        calls = 0

        def get(self, graph, keys):
            self.calls += 1
            return dask.get(graph, keys)

    with dask.config.set(scheduler=(scheduler := Counting()).get):
        assert current_client() is None
        assert list(compute({"x": 1}, ["x"])) == [1] and scheduler.calls == 1
