"""Many threads at once. scripts/test-threads runs these under ThreadSanitizer."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
from numpy.testing import assert_array_equal

import mpsgraph as mg


def test_many_threads_on_one_graph_and_one_executable(device, g):
    x = g.placeholder((-1,))
    exe = g.compile([x], x * 2, device=device)

    def work(seed):
        own = x + seed
        for turn in range(12):
            feed = np.full([3, 20_000, 5][turn % 3], turn + seed, np.float32)
            assert_array_equal(exe(feed), feed * 2)
            assert_array_equal(exe.run_async(feed).result(), feed * 2)
            assert_array_equal(g.run({x: feed}, own, device=device), feed + seed)

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(work, range(6)))
    assert exe.cache_info().compiles == 3


def test_queues_share_the_thread_pool(device, g):
    x = g.placeholder((256, 1024))
    exe = g.compile([x], (x * x).sum(axis=1), device=device)

    def work(seed):
        queue, feed = mg.Queue(device), np.full((256, 1024), seed, np.float32)
        futures = [exe.run_async(feed, queue=queue) for _ in range(8)]
        for result in [exe(feed, queue=queue), *(future.result() for future in futures)]:
            assert_array_equal(result, np.full(256, 1024 * seed**2))

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(work, range(1, 4)))


def test_host_copies_never_see_half_a_run(device, g):
    x = g.placeholder((4096,))
    increment = g.compile([x], x + 1, device=device)
    data = mg.TensorData.empty(4096, device=device).fill(0)

    def work(_):
        queue = mg.Queue(device)
        for _ in range(20):
            increment.run_async(data, out=data, queue=queue)
            assert np.ptp(data.copy()) == 0

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(work, range(3)))
    assert_array_equal(data, np.full(4096, 60))
