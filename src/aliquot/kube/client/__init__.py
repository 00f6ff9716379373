"""Talks to the API server and to the kubelet."""
