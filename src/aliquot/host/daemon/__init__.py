"""The service that an administrator may set up, which then owns the machine's ledger."""
