"""Who holds and who waits for this machine's devices, with a service and without one."""
