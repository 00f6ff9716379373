"""Records the raw behaviour of NVIDIA's driver, and reads findings from that."""
