"""Huawei's Ascend chips, which are cut into templates or soft slices."""
