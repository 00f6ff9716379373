groups:
- name: aliquot-devices
  interval: 1m
  rules:
  - alert: AliquotGpuFault
    expr: max by (cluster, Hostname, UUID, device) (increase(aliquot_xid_errors_total{cause="device"}[15m])) > 0
    for: 0s
    labels:
      severity: critical
    annotations:
      summary: '{{ $labels.device }} on {{ $labels.Hostname }} raised an XID that points to the device.'
      description: Find the code in aliquot_xid_errors_by_code_total or the kernel's log. Drain the node and reset the GPU.
  - alert: AliquotGpuProgramFault
    expr: max by (cluster, Hostname, UUID, device) (increase(aliquot_xid_errors_total{cause="program"}[15m])) > 0
    for: 0s
    labels:
      severity: info
    annotations:
      summary: A program crashed on {{ $labels.device }} on {{ $labels.Hostname }}.
      description: The GPU is probably sound. Look in the logs of the jobs that were on it.
  - alert: AliquotNpuUnhealthy
    expr: max by (cluster, Hostname, UUID, device, model_name) (label_replace(label_replace(npu_chip_info_health_status, "UUID",
      "$1", "vdie_id", "(.+)"), "device", "davinci$1", "id", "(.+)")) == 0
    for: 2m
    labels:
      severity: critical
    annotations:
      summary: '{{ $labels.device }} on {{ $labels.Hostname }} is unhealthy.'
      description: Find the code in npu_chip_info_error_code, or with npu-smi info -t health.
  - alert: AliquotDeviceHot
    expr: max by (cluster, Hostname, UUID, device) (label_replace(DCGM_FI_DEV_GPU_TEMP, "Hostname", "$1", "hostname", "(.+)"))
      > 85 or max by (cluster, Hostname, UUID, device, model_name) (label_replace(label_replace(npu_chip_info_temperature,
      "UUID", "$1", "vdie_id", "(.+)"), "device", "davinci$1", "id", "(.+)")) > 85
    for: 5m
    labels:
      severity: warning
    annotations:
      summary: '{{ $labels.device }} on {{ $labels.Hostname }} is at {{ $value }} C.'
      description: A hot device slows itself down. Check the fans, the airflow and the inlet temperature.
- name: aliquot-slices
  interval: 1m
  rules:
  - alert: AliquotSliceNearMemoryLimit
    expr: label_replace(sum by (cluster, Hostname, UUID, device, GPU_I_ID, v_dev_id, owner) (label_replace(label_join(max
      by (cluster, Hostname, UUID, device, GPU_I_ID, v_dev_id, owner, claim) (label_replace(label_replace(label_join(aliquot_slice_memory_used_bytes,
      "owner", "/", "exported_namespace", "namespace", "exported_pod", "pod", "exported_container", "container", "user", "job_id"),
      "owner", "$1$2/$3$4/$5$6", "owner", "(?:([^/]+)/[^/]*|/([^/]*))/(?:([^/]+)/[^/]*|/([^/]*))/(?:([^/]+)/[^/]*|/([^/]*))//"),
      "owner", "$1", "owner", "(?:[^/]*/){6}/?(.*)")), "user_and_claim", "/", "owner", "claim"), "owner", "$1/$2", "user_and_claim",
      "([^/]+/[^/]+)/[^/]+/([^/]+)")) / sum by (cluster, Hostname, UUID, device, GPU_I_ID, v_dev_id, owner) (label_replace(label_join(max
      by (cluster, Hostname, UUID, device, GPU_I_ID, v_dev_id, owner, claim) (label_replace(label_replace(label_join(aliquot_slice_memory_limit_bytes
      > 0, "owner", "/", "exported_namespace", "namespace", "exported_pod", "pod", "exported_container", "container", "user",
      "job_id"), "owner", "$1$2/$3$4/$5$6", "owner", "(?:([^/]+)/[^/]*|/([^/]*))/(?:([^/]+)/[^/]*|/([^/]*))/(?:([^/]+)/[^/]*|/([^/]*))//"),
      "owner", "$1", "owner", "(?:[^/]*/){6}/?(.*)")), "user_and_claim", "/", "owner", "claim"), "owner", "$1/$2", "user_and_claim",
      "([^/]+/[^/]+)/[^/]+/([^/]+)")) > 0.95 unless sum by (cluster, Hostname, UUID, device, GPU_I_ID, v_dev_id, owner) (label_replace(label_join(max
      by (cluster, Hostname, UUID, device, GPU_I_ID, v_dev_id, owner, claim) (label_replace(label_replace(label_join(aliquot_slice_memory_guaranteed_bytes,
      "owner", "/", "exported_namespace", "namespace", "exported_pod", "pod", "exported_container", "container", "user", "job_id"),
      "owner", "$1$2/$3$4/$5$6", "owner", "(?:([^/]+)/[^/]*|/([^/]*))/(?:([^/]+)/[^/]*|/([^/]*))/(?:([^/]+)/[^/]*|/([^/]*))//"),
      "owner", "$1", "owner", "(?:[^/]*/){6}/?(.*)")), "user_and_claim", "/", "owner", "claim"), "owner", "$1/$2", "user_and_claim",
      "([^/]+/[^/]+)/[^/]+/([^/]+)")), "namespace", "$1", "owner", "([^/]+)/[^/]+/[^/]+")
    for: 10m
    labels:
      severity: warning
    annotations:
      summary: '{{ $labels.owner }} on {{ $labels.Hostname }} {{ $labels.device }} holds {{ $value | humanizePercentage }}
        of its memory.'
      description: Allocations past the limit fail. Ask for more memory or lower the batch size.
  - alert: AliquotSliceAtComputeCap
    expr: label_replace(sum by (cluster, Hostname, UUID, device, GPU_I_ID, v_dev_id, owner) (label_replace(label_join(max
      by (cluster, Hostname, UUID, device, GPU_I_ID, v_dev_id, owner, claim) (label_replace(label_replace(label_join(avg_over_time(aliquot_slice_compute_used_ratio[5m])
      and aliquot_slice_compute_used_ratio, "owner", "/", "exported_namespace", "namespace", "exported_pod", "pod", "exported_container",
      "container", "user", "job_id"), "owner", "$1$2/$3$4/$5$6", "owner", "(?:([^/]+)/[^/]*|/([^/]*))/(?:([^/]+)/[^/]*|/([^/]*))/(?:([^/]+)/[^/]*|/([^/]*))//"),
      "owner", "$1", "owner", "(?:[^/]*/){6}/?(.*)")), "user_and_claim", "/", "owner", "claim"), "owner", "$1/$2", "user_and_claim",
      "([^/]+/[^/]+)/[^/]+/([^/]+)")) / sum by (cluster, Hostname, UUID, device, GPU_I_ID, v_dev_id, owner) (label_replace(label_join(max
      by (cluster, Hostname, UUID, device, GPU_I_ID, v_dev_id, owner, claim) (label_replace(label_replace(label_join(aliquot_slice_compute_limit_ratio
      > 0 < 1, "owner", "/", "exported_namespace", "namespace", "exported_pod", "pod", "exported_container", "container",
      "user", "job_id"), "owner", "$1$2/$3$4/$5$6", "owner", "(?:([^/]+)/[^/]*|/([^/]*))/(?:([^/]+)/[^/]*|/([^/]*))/(?:([^/]+)/[^/]*|/([^/]*))//"),
      "owner", "$1", "owner", "(?:[^/]*/){6}/?(.*)")), "user_and_claim", "/", "owner", "claim"), "owner", "$1/$2", "user_and_claim",
      "([^/]+/[^/]+)/[^/]+/([^/]+)")) > 0.95, "namespace", "$1", "owner", "([^/]+)/[^/]+/[^/]+")
    for: 30m
    labels:
      severity: info
    annotations:
      summary: '{{ $labels.owner }} on {{ $labels.Hostname }} {{ $labels.device }} runs at its compute cap.'
      description: A larger share would make it faster.
  - alert: AliquotSliceIdle
    expr: label_replace(sum by (cluster, Hostname, UUID, device, GPU_I_ID, v_dev_id, owner) (label_replace(label_join(max
      by (cluster, Hostname, UUID, device, GPU_I_ID, v_dev_id, owner, claim) (label_replace(label_replace(label_join(max_over_time(aliquot_slice_compute_used_ratio[5m])
      and aliquot_slice_compute_used_ratio, "owner", "/", "exported_namespace", "namespace", "exported_pod", "pod", "exported_container",
      "container", "user", "job_id"), "owner", "$1$2/$3$4/$5$6", "owner", "(?:([^/]+)/[^/]*|/([^/]*))/(?:([^/]+)/[^/]*|/([^/]*))/(?:([^/]+)/[^/]*|/([^/]*))//"),
      "owner", "$1", "owner", "(?:[^/]*/){6}/?(.*)")), "user_and_claim", "/", "owner", "claim"), "owner", "$1/$2", "user_and_claim",
      "([^/]+/[^/]+)/[^/]+/([^/]+)")) < 0.01, "namespace", "$1", "owner", "([^/]+)/[^/]+/[^/]+")
    for: 1h
    labels:
      severity: info
    annotations:
      summary: '{{ $labels.owner }} on {{ $labels.Hostname }} {{ $labels.device }} has been idle for an hour.'
      description: Others can't be given what it holds. End it, or give it a smaller slice.
- name: aliquot-exporter
  interval: 1m
  rules:
  - alert: AliquotSourceDown
    expr: min by (cluster, Hostname, source) (aliquot_source_up) == 0
    for: 5m
    labels:
      severity: warning
    annotations:
      summary: The exporter on {{ $labels.Hostname }} can't read {{ $labels.source }}.
      description: Its figures are missing, and alerts on them are silent. The exporter's log and page say why.
  - alert: AliquotExporterDown
    expr: group by (cluster, Hostname) (last_over_time(aliquot_sample_timestamp_seconds[1d]) and on (cluster, job, instance)
      up == 0)
    for: 5m
    labels:
      severity: warning
    annotations:
      summary: The exporter on {{ $labels.Hostname }} doesn't answer.
      description: Every other alert for this node is silent until it does.
