"""The raw behaviour of a machine's driver, as a file to attach to a bug report and to compare with the simulator."""
