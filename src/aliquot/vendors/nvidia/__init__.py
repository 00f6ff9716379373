"""NVIDIA GPUs, which are shared in fractions."""
