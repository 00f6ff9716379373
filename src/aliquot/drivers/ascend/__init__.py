"""The calls into DCMI, Huawei's management library."""
