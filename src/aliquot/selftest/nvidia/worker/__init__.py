"""The CUDA program that the selftest runs, with and without a slice. It needs only the driver."""
