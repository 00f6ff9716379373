"""kube-scheduler's extender, which chooses a pod's devices and binds it."""
