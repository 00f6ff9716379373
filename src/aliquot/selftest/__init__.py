"""`aliquot selftest`: checks Aliquot against this machine's drivers, and records how they behave."""
