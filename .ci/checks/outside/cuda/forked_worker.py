"""A forked worker launches ten kernels on the mock, which drops two records and spoils three."""

import ctypes
import multiprocessing


def work() -> None:
    driver = ctypes.CDLL("libcuda.so.1")
    driver.cuInit(0)
    cupti = ctypes.CDLL("libcupti.so.13")
    for fault, count in (("mock_drop", 2), ("mock_spoil", 3)):
        ctypes.c_int.in_dll(cupti, fault).value = count
    length_ns = ctypes.pointer(ctypes.c_uint64(200_000))
    for _ in range(10):
        driver.cuLaunchKernel(b"gemm", 1, 1, 1, 1, 1, 1, 0, None, ctypes.byref(length_ns), None)
    driver.cuCtxSynchronize()


worker = multiprocessing.get_context("fork").Process(target=work)
worker.start()
worker.join()
assert worker.exitcode == 0
