"""The controller that applies advice to the workloads that opt in. docs/right-sizing.md says what it does.

members      what each pod says of itself          evidence     what Prometheus says of each workload
signals      the signs that a cut was too deep
recommender  each workload's cut, which is published in the store for the webhook
updater      the resizes that bring running pods to it
decisions    one pass over all of those, with no I/O
controller   the loop
"""
