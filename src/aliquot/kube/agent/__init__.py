"""The node agent: discovery, health, the device plugin and the removal of leaked partitions."""
