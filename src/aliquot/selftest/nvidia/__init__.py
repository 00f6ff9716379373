"""The checks of NVIDIA GPUs, and the parts of a recording that are about them."""
