# A soft slice of an Ascend chip: exactly 17 GiB, and 30% of its compute. As a template this would take half of the chip.
apiVersion: v1
kind: Pod
metadata:
  name: soft-17g
  annotations:
    huawei.com/vnpu-mode: hami-core
spec:
  containers:
    - name: main
      image: busybox
      command: [sh, -c, "cat /run/aliquot/grant/grant.json; sleep 3600"]
      resources:
        limits:
          huawei.com/Ascend910B3: 1
          huawei.com/Ascend910B3-memory: 17408
          huawei.com/Ascend910B3-core: 30
