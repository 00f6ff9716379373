"""Changes the size of running pods' slices, lends them memory that nobody is guaranteed, and takes it back.

`pods` knows each pod that is being resized or borrows. `loans` adds their loans up by device, and `accounts` by quota.
`recall` takes loans back. `planning` turns a request or a wish into a step, `resizer` says what to write on each pod,
and `keeper` writes it. aliquot.kube.objects.resizes has the protocol.
"""
