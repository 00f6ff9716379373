"""Huawei's Ascend chips, which are cut into templates."""
