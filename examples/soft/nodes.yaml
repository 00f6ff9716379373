# One node whose chips are in soft mode, for `aliquot plan`.
nodes:
  - name: soft
    devices: [{model: Ascend910B3, count: 2, mode: soft}]
