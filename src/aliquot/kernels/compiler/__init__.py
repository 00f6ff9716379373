"""Turns a kernel into a module of fully typed Python, which numba compiles in a process of its own.

Whatever a GPU can't run is refused here, for every backend, before numba sees it.

A kernel's key in the cache is a digest of that module's text and of numba_cpu.py or numba_cuda.py, byte for byte. So
any edit to those two files, or a new name for a variable in library.py, makes users compile their kernels again.
"""
