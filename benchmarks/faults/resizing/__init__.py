"""The pods that change size: their programs, their owners, and an agent for the nodes that have none."""
