"""How a workflow and its tasks are run."""
