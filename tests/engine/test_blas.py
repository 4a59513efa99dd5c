from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

from threadpoolctl import threadpool_info, threadpool_limits

from daskmix.engine.threads import single_threaded_blas


def blas_threads():
    return {each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"}


def test_any_thread_can_set_the_blas_limit_and_any_other_lift_it():
    with single_threaded_blas():
        pass
    with threadpool_limits(2, "blas"), ThreadPoolExecutor(1) as other:
        before = blas_threads()
        with ExitStack() as stack:
            other.submit(stack.enter_context, single_threaded_blas()).result()
            assert other.submit(blas_threads).result() == {1}
        assert blas_threads() == before
