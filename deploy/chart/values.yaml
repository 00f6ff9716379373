# See docs/install.md. A cluster takes one release.

image:
  repository: aliquot  # where you pushed what `make image` built
  tag: ""  # by default the chart's appVersion
  pullPolicy: IfNotPresent
imagePullSecrets: []  # as in a pod: [{name: mirror}]

sharing:
  enabled: true  # the scheduler, webhooks, admission policies and agents
monitoring:
  enabled: true  # the exporters

# For dashboards made for HAMi. See docs/hami.md.
hami:
  metrics: false  # its metric names, from the scheduler and the exporters
  legacyMetrics: false  # those, and its older names too

nodes:
  # Agents and exporters run on each node that has any one of these. A label with no value only has to exist.
  labels: [accelerator=huawei-Ascend, ascend=on, gpu=on]
  tolerations:
    - {operator: Exists, effect: NoSchedule}  # Device taints have a different key for each chip.
  priorityClassName: system-node-critical
  kubeletDir: /var/lib/kubelet  # the kubelet's --root-dir
  devicePluginDir: /var/lib/kubelet/device-plugins  # doesn't move with --root-dir
  limiterDir: /var/lib/aliquot  # outlives an uninstall, since running pods mount its files

# Hands devices over through Dynamic Resource Allocation, which needs Kubernetes 1.34 and no vendor's runtime, and can
# cut MIG instances. See docs/dra.md.
dra:
  enabled: false
  nodeLabels: {}  # Nodes with all of these use DRA, and the others keep the device plugin. By default all use it.
  cdiDir: /var/run/cdi  # on the nodes, where the container runtime looks for CDI specs

# Paths on the nodes.
drivers:
  ascendDir: /usr/local/Ascend/driver
  nvidiaLibraryDirs:  # The first that holds libnvidia-ml.so.1 is used, and DCGM's libraries from any.
    - /run/nvidia/driver/usr/lib/x86_64-linux-gnu
    - /run/nvidia/driver/usr/lib/aarch64-linux-gnu
    - /run/nvidia/driver/usr/lib64
    - /home/kubernetes/bin/nvidia/lib64
    - /usr/lib/x86_64-linux-gnu/nvidia/current
    - /usr/lib/x86_64-linux-gnu
    - /usr/lib/aarch64-linux-gnu
    - /usr/lib64

# Where a vendor's runtime is not the nodes' default, name a RuntimeClass, and device pods are given it.
# They get none if every node uses DRA.
runtimeClasses:
  ascend: {name: "", create: false, handler: ascend}
  # With no name, `detect` gives the class nvidia if the GPU Operator runs with CDI, its default from 25.10.
  nvidia: {name: "", create: false, handler: nvidia, detect: true}

# The sections of docs/configuration.md: nvidia, vnpus, aliquot, nodeconfig and nodes.
config: {}
logFormat: json  # or text

certificates:
  source: scheduler  # which makes and renews its own, or cert-manager
  issuerRef: {}  # for cert-manager. By default a self-signed authority is made.

# To have it place a namespace's pods that ask for no device too, label the namespace aliquot.io/place-cpu-pods=true.
scheduler:
  replicas: 2  # one decides, and all serve the webhook
  policy: least-waste  # or best-fit, binpack, spread, or hami for HAMi's defaults
  webhookPort: 8443
  hostNetwork: false  # for an API server that can't reach pods' addresses
  priorityClassName: system-cluster-critical
  nodeSelector: {}
  tolerations: []
  resources:
    requests: {cpu: 100m, memory: 128Mi}
    limits: {cpu: "2", memory: 1Gi}

kubeScheduler:
  image:
    repository: registry.k8s.io/kube-scheduler
    tag: ""  # by default the cluster's version
  resources:
    requests: {cpu: 100m, memory: 128Mi}
    limits: {cpu: "2", memory: 2Gi}

agent:
  intervalSeconds: 5
  driverLimits: true  # Back up the limiter with the driver's own memory limit, where the driver has one.
  resources:
    requests: {cpu: 20m, memory: 96Mi}
    limits: {cpu: "1", memory: 1Gi}  # with room for aliquot selftest's CUDA processes
  extraEnv: []
  extraVolumes: []
  extraVolumeMounts: []

# remoteEngine, counters and everything named extra may hold templates.
exporter:
  port: 9400
  intervalMs: 30000
  counters: ""  # the text of a counters file. By default the built-in list.
  countersConfigMap: ""  # or a ConfigMap of your own in this namespace, with the key counters.csv
  remoteEngine: ""  # a DCGM host engine, such as $(NODE_IP):5555
  slicesOnly: false  # beside another exporter
  nodeSelector: {}  # in place of nodes.labels
  affinity: {}  # likewise
  podAnnotations: {}
  resources:
    requests: {cpu: 20m, memory: 96Mi}
    limits: {cpu: "1", memory: 512Mi}
  extraArgs: []
  extraEnv: []
  extraLibraryDirs: []  # in the container, such as one with libdcgm.so
  extraInitContainers: []
  extraVolumes: []
  extraVolumeMounts: []

# Applies advice to the workloads that opt in. See docs/right-sizing.md. Everything named extra may hold templates.
rightsize:
  enabled: false
  prometheusUrl: ""  # one that scrapes the exporters, such as http://prometheus-operated.monitoring:9090
  window: 8d  # how far to look back
  minHours: 24  # to watch a service before it is cut
  interval: 1m
  nodeSelector: {}
  tolerations: []
  resources:
    requests: {cpu: 50m, memory: 256Mi}
    limits: {cpu: "1", memory: 2Gi}
  extraArgs: []  # such as --match=cluster=prod
  extraEnv: []  # such as ALIQUOT_TOKEN, from a Secret
  extraVolumes: []
  extraVolumeMounts: []

# For the Prometheus Operator: the exporters and the scheduler.
serviceMonitor:
  enabled: false
  interval: 30s
  labels: {}  # what your Prometheus selects monitors by

# `helm test` runs a pod with each of these limits. Set a vendor that you don't have to null.
tests:
  ascend: {resource: huawei.com/Ascend910, memoryResource: huawei.com/Ascend910-memory, memory: 2000}
  nvidia: {resource: nvidia.com/gpu, memoryResource: nvidia.com/gpumem, memory: 1000}

# The rest is turned on by values-gke.yaml and values-gke-sharing.yaml. See docs/gke.md.
gke:
  projectId: ""  # whose metrics the frontend reads
  podMonitoring:
    enabled: false
    kind: PodMonitoring  # or ClusterPodMonitoring, under which owners' labels don't gain exported_
    interval: ""  # such as 60s. By default exporter.intervalMs.
  frontend:  # Prometheus's query API, over Managed Prometheus
    enabled: false
    image: {repository: gke.gcr.io/prometheus-engine/frontend, tag: v0.15.3-gke.0}
    serviceAccountAnnotations: {}  # such as iam.gke.io/gcp-service-account
    resources:
      requests: {cpu: 10m, memory: 32Mi}
      limits: {cpu: "1", memory: 256Mi}

dcgm:
  enabled: false  # a host engine on each of the exporter's nodes
  repository: nvcr.io/nvidia/cloud-native/dcgm
  version: 4.2.3-1-ubuntu22.04  # the image's tag, for both the engine and the exporter's client library
  driverDir: /home/kubernetes/bin/nvidia  # on the nodes, holding lib64
  resources:
    requests: {cpu: 50m, memory: 256Mi}
    limits: {cpu: "1", memory: 2Gi}

grafana:
  enabled: false
  image: {repository: docker.io/grafana/grafana, tag: 12.2.0}
  prometheusUrl: ""  # by default the frontend
  adminSecret: ""  # a Secret of your own, with the key password. By default one is made.
  extraEnv: []  # Grafana's GF_ settings, such as those for signing in with Google
  serviceAnnotations: {}  # such as cloud.google.com/backend-config, for Identity-Aware Proxy
  resources:
    requests: {cpu: 50m, memory: 192Mi}
    limits: {cpu: "1", memory: 1Gi}
  ingress: {enabled: false, host: "", tlsSecret: "", className: "", annotations: {}}
  inverseProxy:
    enabled: false
    image: {repository: "", tag: ""}  # one that you built
    resources:
      requests: {cpu: 10m, memory: 64Mi}
      limits: {cpu: 500m, memory: 512Mi}

loadTest:
  enabled: false  # holds its GPUs until it is turned off
  gpus: 1  # NVLink needs 2.
  durationSeconds: 120  # of each load
  loads: []  # as in docs/load.md. By default all.
  resources:
    requests: {cpu: 250m, memory: 256Mi}
    limits: {cpu: "2", memory: 2Gi}
