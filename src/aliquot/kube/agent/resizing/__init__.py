"""Keeps the limits of a node's running pods at the sizes that the scheduler has given them."""
