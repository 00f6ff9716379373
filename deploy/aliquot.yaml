# Written by `make chart`. Don't edit it.
apiVersion: v1
kind: Namespace
metadata:
  labels:
    pod-security.kubernetes.io/enforce: privileged
  name: aliquot-system
---
# Source: aliquot/templates/scheduler.yaml
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: aliquot-scheduler
  namespace: "aliquot-system"
  labels:
    app.kubernetes.io/name: aliquot
    app.kubernetes.io/component: scheduler
    app.kubernetes.io/instance: "aliquot"
    app.kubernetes.io/version: "0.1.0"
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: aliquot
      app.kubernetes.io/component: scheduler
---
# Source: aliquot/templates/agent.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: aliquot-agent
  namespace: "aliquot-system"
  labels:
    app.kubernetes.io/name: aliquot
    app.kubernetes.io/component: agent
    app.kubernetes.io/instance: "aliquot"
    app.kubernetes.io/version: "0.1.0"
---
# Source: aliquot/templates/exporter.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: aliquot-exporter
  namespace: "aliquot-system"
  labels:
    app.kubernetes.io/name: aliquot
    app.kubernetes.io/component: exporter
    app.kubernetes.io/instance: "aliquot"
    app.kubernetes.io/version: "0.1.0"
---
# Source: aliquot/templates/scheduler.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: aliquot-scheduler
  namespace: "aliquot-system"
  labels:
    app.kubernetes.io/name: aliquot
    app.kubernetes.io/component: scheduler
    app.kubernetes.io/instance: "aliquot"
    app.kubernetes.io/version: "0.1.0"
---
# Source: aliquot/templates/certificates.yaml
# The scheduler fills this in. Made here, it needs no right to create Secrets.
apiVersion: v1
kind: Secret
metadata:
  name: aliquot-scheduler
  namespace: "aliquot-system"
  labels:
    app.kubernetes.io/name: aliquot
    app.kubernetes.io/component: scheduler
    app.kubernetes.io/instance: "aliquot"
    app.kubernetes.io/version: "0.1.0"
type: Opaque
---
# Source: aliquot/templates/autoscaling.yaml
# With no data, so that an upgrade leaves alone the node groups that the scheduler has learnt.
apiVersion: v1
kind: ConfigMap
metadata:
  name: aliquot-autoscaling
  namespace: "aliquot-system"
  labels:
    app.kubernetes.io/name: aliquot
    app.kubernetes.io/component: autoscaling
    app.kubernetes.io/instance: "aliquot"
    app.kubernetes.io/version: "0.1.0"
---
# Source: aliquot/templates/config.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: aliquot-config
  namespace: "aliquot-system"
  labels:
    app.kubernetes.io/name: aliquot
    app.kubernetes.io/component: config
    app.kubernetes.io/instance: "aliquot"
    app.kubernetes.io/version: "0.1.0"
  annotations:
    aliquot.io/policy: least-waste
data:
  device-config.yaml: |
    aliquot:
      ascendRuntimeClassName: ""
---
# Source: aliquot/templates/agent.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: aliquot-agent
  labels:
    app.kubernetes.io/name: aliquot
    app.kubernetes.io/component: agent
    app.kubernetes.io/instance: "aliquot"
    app.kubernetes.io/version: "0.1.0"
rules:
  - apiGroups:
    - ""
    resources:
    - pods
    verbs:
    - get
    - list
    - watch
    - patch
  - apiGroups:
    - ""
    resources:
    - nodes
    verbs:
    - get
    - list
    - watch
    - patch
  - apiGroups:
    - node.k8s.io
    resources:
    - runtimeclasses
    verbs:
    - list
    - watch
  - apiGroups:
    - resource.k8s.io
    resources:
    - resourceclaims
    verbs:
    - get
---
# Source: aliquot/templates/certificates.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: aliquot-certificates
  labels:
    app.kubernetes.io/name: aliquot
    app.kubernetes.io/component: scheduler
    app.kubernetes.io/instance: "aliquot"
    app.kubernetes.io/version: "0.1.0"
rules:
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    resourceNames: [aliquot]
    verbs: [get, patch]
---
# Source: aliquot/templates/exporter.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: aliquot-exporter
  labels:
    app.kubernetes.io/name: aliquot
    app.kubernetes.io/component: exporter
    app.kubernetes.io/instance: "aliquot"
    app.kubernetes.io/version: "0.1.0"
rules:
  - apiGroups:
    - ""
    resources:
    - pods
    verbs:
    - list
    - watch
  - apiGroups:
    - resource.k8s.io
    resources:
    - resourceslices
    verbs:
    - list
    - watch
---
# Source: aliquot/templates/scheduler.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: aliquot-scheduler
  labels:
    app.kubernetes.io/name: aliquot
    app.kubernetes.io/component: scheduler
    app.kubernetes.io/instance: "aliquot"
    app.kubernetes.io/version: "0.1.0"
rules:
  - apiGroups:
    - ""
    resources:
    - pods
    verbs:
    - get
    - list
    - watch
    - patch
    - delete
  - apiGroups:
    - ""
    resources:
    - pods/binding
    verbs:
    - create
  - apiGroups:
    - ""
    resources:
    - nodes
    verbs:
    - get
    - list
    - watch
    - patch
  - apiGroups:
    - ""
    resources:
    - events
    verbs:
    - create
  - apiGroups:
    - ""
    resources:
    - pods/eviction
    verbs:
    - create
  - apiGroups:
    - ""
    resources:
    - resourcequotas
    verbs:
    - list
    - watch
  - apiGroups:
    - policy
    resources:
    - poddisruptionbudgets
    verbs:
    - list
    - watch
  - apiGroups:
    - coordination.k8s.io
    resources:
    - leases
    verbs:
    - get
  - apiGroups:
    - resource.k8s.io
    resources:
    - resourceclaims
    verbs:
    - get
    - list
    - watch
    - create
    - patch
  - apiGroups:
    - resource.k8s.io
    resources:
    - resourceclaims/status
    verbs:
    - patch
  - apiGroups:
    - resource.k8s.io
    resources:
    - resourceclaims/binding
    verbs:
    - patch
  - apiGroups:
    - resource.k8s.io
    resources:
    - resourceclaimtemplates
    verbs:
    - get
  - apiGroups:
    - apps
    resources:
    - replicasets
    - statefulsets
    verbs:
    - get
  - apiGroups:
    - batch
    resources:
    - jobs
    verbs:
    - get
  - apiGroups:
    - batch.volcano.sh
    resources:
    - jobs
    verbs:
    - get
  - apiGroups:
    - jobset.x-k8s.io
    resources:
    - jobsets
    verbs:
    - get
  - apiGroups:
    - kubeflow.org
    resources:
    - pytorchjobs
    - tfjobs
    - xgboostjobs
    - paddlejobs
    - jaxjobs
    - mpijobs
    verbs:
    - get
  - apiGroups:
    - leaderworkerset.x-k8s.io
    resources:
    - leaderworkersets
    verbs:
    - get
  - apiGroups:
    - mindxdl.gitee.com
    resources:
    - ascendjobs
    verbs:
    - get
  - apiGroups:
    - ray.io
    resources:
    - rayclusters
    verbs:
    - get
  - apiGroups:
    - scheduling.k8s.io
    resources:
    - podgroups
    - workloads
    verbs:
    - get
  - apiGroups:
    - scheduling.run.ai
    resources:
    - podgroups
    verbs:
    - get
  - apiGroups:
    - scheduling.volcano.sh
    resources:
    - podgroups
    verbs:
    - get
  - apiGroups:
    - scheduling.x-k8s.io
    resources:
    - podgroups
    verbs:
    - get
  - apiGroups:
    - ""
    resourceNames:
    - cluster-autoscaler-status
    resources:
    - configmaps
    verbs:
    - get
---
# Source: aliquot/templates/agent.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: aliquot-agent
  labels:
    app.kubernetes.io/name: aliquot
    app.kubernetes.io/component: agent
    app.kubernetes.io/instance: "aliquot"
    app.kubernetes.io/version: "0.1.0"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "aliquot-agent"}
subjects:
  - {kind: ServiceAccount, name: aliquot-agent, namespace: "aliquot-system"}
---
# Source: aliquot/templates/certificates.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: aliquot-certificates
  labels:
    app.kubernetes.io/name: aliquot
    app.kubernetes.io/component: scheduler
    app.kubernetes.io/instance: "aliquot"
    app.kubernetes.io/version: "0.1.0"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "aliquot-certificates"}
subjects:
  - {kind: ServiceAccount, name: aliquot-scheduler, namespace: "aliquot-system"}
---
# Source: aliquot/templates/exporter.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: aliquot-exporter
  labels:
    app.kubernetes.io/name: aliquot
    app.kubernetes.io/component: exporter
    app.kubernetes.io/instance: "aliquot"
    app.kubernetes.io/version: "0.1.0"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "aliquot-exporter"}
subjects:
  - {kind: ServiceAccount, name: aliquot-exporter, namespace: "aliquot-system"}
---
# Source: aliquot/templates/scheduler.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: aliquot-scheduler
  labels:
    app.kubernetes.io/name: aliquot
    app.kubernetes.io/component: scheduler
    app.kubernetes.io/instance: "aliquot"
    app.kubernetes.io/version: "0.1.0"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "aliquot-scheduler"}
subjects:
  - {kind: ServiceAccount, name: aliquot-scheduler, namespace: "aliquot-system"}
---
# Source: aliquot/templates/scheduler.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: aliquot-kube-scheduler
  labels:
    app.kubernetes.io/name: aliquot
    app.kubernetes.io/component: scheduler
    app.kubernetes.io/instance: "aliquot"
    app.kubernetes.io/version: "0.1.0"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:kube-scheduler"}
subjects:
  - {kind: ServiceAccount, name: aliquot-scheduler, namespace: "aliquot-system"}
---
# Source: aliquot/templates/scheduler.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: aliquot-volume-scheduler
  labels:
    app.kubernetes.io/name: aliquot
    app.kubernetes.io/component: scheduler
    app.kubernetes.io/instance: "aliquot"
    app.kubernetes.io/version: "0.1.0"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:volume-scheduler"}
subjects:
  - {kind: ServiceAccount, name: aliquot-scheduler, namespace: "aliquot-system"}
---
# Source: aliquot/templates/autoscaling.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: aliquot-autoscaling
  namespace: "aliquot-system"
  labels:
    app.kubernetes.io/name: aliquot
    app.kubernetes.io/component: autoscaling
    app.kubernetes.io/instance: "aliquot"
    app.kubernetes.io/version: "0.1.0"
rules:
  - {apiGroups: [""], resources: [pods], verbs: [create, delete]}
  - {apiGroups: [""], resources: [pods/status], verbs: [patch]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [aliquot-autoscaling], verbs: [get, patch]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [aliquot-rightsize], verbs: [list, watch]}
---
# Source: aliquot/templates/certificates.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: aliquot-scheduler
  namespace: "aliquot-system"
  labels:
    app.kubernetes.io/name: aliquot
    app.kubernetes.io/component: scheduler
    app.kubernetes.io/instance: "aliquot"
    app.kubernetes.io/version: "0.1.0"
rules:
  - {apiGroups: [""], resources: [secrets], resourceNames: [aliquot-scheduler], verbs: [get, patch]}
---
# Source: aliquot/templates/scheduler.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: aliquot-election
  namespace: "aliquot-system"
  labels:
    app.kubernetes.io/name: aliquot
    app.kubernetes.io/component: election
    app.kubernetes.io/instance: "aliquot"
    app.kubernetes.io/version: "0.1.0"
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [aliquot-scheduler], verbs: [get, update]}
---
# Source: aliquot/templates/autoscaling.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: aliquot-autoscaling
  namespace: "aliquot-system"
  labels:
    app.kubernetes.io/name: aliquot
    app.kubernetes.io/component: autoscaling
    app.kubernetes.io/instance: "aliquot"
    app.kubernetes.io/version: "0.1.0"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: aliquot-autoscaling}
subjects:
  - {kind: ServiceAccount, name: aliquot-scheduler, namespace: "aliquot-system"}
---
# Source: aliquot/templates/certificates.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: aliquot-scheduler
  namespace: "aliquot-system"
  labels:
    app.kubernetes.io/name: aliquot
    app.kubernetes.io/component: scheduler
    app.kubernetes.io/instance: "aliquot"
    app.kubernetes.io/version: "0.1.0"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: aliquot-scheduler}
subjects:
  - {kind: ServiceAccount, name: aliquot-scheduler, namespace: "aliquot-system"}
---
# Source: aliquot/templates/scheduler.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: aliquot-election
  namespace: "aliquot-system"
  labels:
    app.kubernetes.io/name: aliquot
    app.kubernetes.io/component: election
    app.kubernetes.io/instance: "aliquot"
    app.kubernetes.io/version: "0.1.0"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: aliquot-election}
subjects:
  - {kind: ServiceAccount, name: aliquot-scheduler, namespace: "aliquot-system"}
---
# Source: aliquot/templates/exporter.yaml
apiVersion: v1
kind: Service
metadata:
  name: aliquot-exporter
  namespace: "aliquot-system"
  labels:
    app.kubernetes.io/name: aliquot
    app.kubernetes.io/component: exporter
    app.kubernetes.io/instance: "aliquot"
    app.kubernetes.io/version: "0.1.0"
spec:
  clusterIP: None  # Each pod has its own node's figures, so there is nothing to balance.
  selector:
    app.kubernetes.io/name: aliquot
    app.kubernetes.io/component: exporter
  ports:
    - {name: metrics, port: 9400, targetPort: metrics}
---
# Source: aliquot/templates/scheduler.yaml
apiVersion: v1
kind: Service
metadata:
  name: aliquot-scheduler
  namespace: "aliquot-system"
  labels:
    app.kubernetes.io/name: aliquot
    app.kubernetes.io/component: scheduler
    app.kubernetes.io/instance: "aliquot"
    app.kubernetes.io/version: "0.1.0"
spec:
  selector:
    app.kubernetes.io/name: aliquot
    app.kubernetes.io/component: scheduler
  ports:
    - {name: webhook, port: 443, targetPort: webhook}
    - {name: metrics, port: 9395, targetPort: metrics}
---
# Source: aliquot/templates/agent.yaml
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: aliquot-agent
  namespace: "aliquot-system"
  labels:
    app.kubernetes.io/name: aliquot
    app.kubernetes.io/component: agent
    app.kubernetes.io/instance: "aliquot"
    app.kubernetes.io/version: "0.1.0"
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: aliquot
      app.kubernetes.io/component: agent
  updateStrategy:
    rollingUpdate: {maxUnavailable: 25%}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: aliquot
        app.kubernetes.io/component: agent
        app.kubernetes.io/instance: "aliquot"
        app.kubernetes.io/version: "0.1.0"
        # While any agent's pod lacks this, the webhook gives device pods an emptyDir for the limiter's counters.
        aliquot.io/mounts-counters: "true"
      annotations:
        aliquot.io/config: "fce156971f55248f9b713d0f5fab790ac4455ae1dce4dc18d7c171f44fcaa795"
        kubectl.kubernetes.io/default-container: agent
    spec:
      serviceAccountName: aliquot-agent
      automountServiceAccountToken: false
      enableServiceLinks: false
      priorityClassName: "system-node-critical"
      tolerations:
        - effect: NoSchedule
          operator: Exists
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions:
                  - key: "accelerator"
                    operator: In
                    values: ["huawei-Ascend"]
              - matchExpressions:
                  - key: "ascend"
                    operator: In
                    values: ["on"]
              - matchExpressions:
                  - key: "gpu"
                    operator: In
                    values: ["on"]
      initContainers:
        - name: find-drivers
          image: "aliquot:0.1.0"
          imagePullPolicy: IfNotPresent
          command:
            - sh
            - -ec
            - |
              ascend=$1; shift
              while :; do
                for folder; do
                  [ -e "/host$folder/libnvidia-ml.so.1" ] || continue
                  for file in "/host$folder"/libnvidia-*.so* "/host$folder"/libcuda.so*; do
                    [ ! -e "$file" ] || ln -sf "$file" /drivers/nvidia/
                  done
                  found="NVIDIA's in $folder. "
                  break
                done
                for folder; do
                  for file in "/host$folder"/libdcgm*.so* "/host$folder"/libnvperf*.so*; do
                    [ ! -e "$file" ] || ln -sf "$file" /drivers/nvidia/
                  done
                done
                # DCGM profiles older GPUs through this. NVIDIA's own exporter gives it the second name too.
                [ ! -e /drivers/nvidia/libnvperf_dcgm_host.so ] || ln -sf libnvperf_dcgm_host.so /drivers/nvidia/libnvperf_host.so
                if [ -d "/host$ascend/lib64" ]; then
                  ln -sfn "/host$ascend" /usr/local/Ascend/driver
                  found="${found}Ascend's in $ascend."
                fi
                [ -z "$found" ] || break
                echo "No driver in $ascend $*. Install one, or set the chart's drivers values."
                sleep 10
              done
              echo "Found drivers: $found"
            - find-drivers
            - /usr/local/Ascend/driver
            - /run/nvidia/driver/usr/lib/x86_64-linux-gnu
            - /run/nvidia/driver/usr/lib/aarch64-linux-gnu
            - /run/nvidia/driver/usr/lib64
            - /home/kubernetes/bin/nvidia/lib64
            - /usr/lib/x86_64-linux-gnu/nvidia/current
            - /usr/lib/x86_64-linux-gnu
            - /usr/lib/aarch64-linux-gnu
            - /usr/lib64
          # Huawei's installer may leave its folders closed to other users.
          securityContext: {privileged: true, runAsUser: 0, readOnlyRootFilesystem: true}
          resources:
            requests: {cpu: 10m, memory: 16Mi}
            limits: {cpu: 500m, memory: 64Mi}
          volumeMounts:
            - {name: host, mountPath: /host, readOnly: true, mountPropagation: HostToContainer}
            - {name: nvidia, mountPath: /drivers/nvidia}
            - {name: ascend, mountPath: /usr/local/Ascend}
            - {name: pod-resources, mountPath: /var/lib/kubelet/pod-resources, readOnly: true}
            - {name: scratch, mountPath: /tmp, subPath: tmp}
            - {name: scratch, mountPath: /var/tmp, subPath: state}
            - {name: scratch, mountPath: /var/log, subPath: log}
      containers:
        - name: agent
          image: "aliquot:0.1.0"
          imagePullPolicy: IfNotPresent
          command: [aliquot, agent]
          args:
            - --config=/etc/aliquot/device-config.yaml
            - --interval=5
            - --limiter=/opt/aliquot/libaliquot-limiter.so
            - "--host-dir=/var/lib/aliquot"
            - "--kubelet-dir=/var/lib/kubelet"
            - "--cdi-dir=/var/run/cdi"
            - --log-format=json
          env:
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: ALIQUOT_HOST_ROOT, value: /host}
            - {name: ALIQUOT_CDI_DIR, value: "/var/run/cdi"}  # for aliquot doctor --node in this pod
            - {name: LD_LIBRARY_PATH, value: "/drivers/nvidia:/usr/local/Ascend/driver/lib64/driver:/usr/local/Ascend/driver/lib64/common"}
          # It serves no port. It is ready once it has a socket for the kubelet, and exits when it can't go on.
          startupProbe:
            exec: &serving {command: [sh, -c, "grep -qE '/device-plugins/|/aliquot.io/dra.sock' /proc/net/unix"]}
            periodSeconds: 1
            timeoutSeconds: 5
            failureThreshold: 600
          readinessProbe: {exec: *serving, timeoutSeconds: 5}
          terminationMessagePolicy: FallbackToLogsOnError
          # DCMI refuses an unprivileged container.
          securityContext: {privileged: true, runAsUser: 0, readOnlyRootFilesystem: true}
          resources:
            limits:
              cpu: "1"
              memory: 1Gi
            requests:
              cpu: 20m
              memory: 96Mi
          volumeMounts:
            - {name: host, mountPath: /host, readOnly: true, mountPropagation: HostToContainer}
            - {name: nvidia, mountPath: /drivers/nvidia}
            - {name: ascend, mountPath: /usr/local/Ascend}
            - {name: pod-resources, mountPath: /var/lib/kubelet/pod-resources, readOnly: true}
            - {name: scratch, mountPath: /tmp, subPath: tmp}
            - {name: scratch, mountPath: /var/tmp, subPath: state}
            - {name: scratch, mountPath: /var/log, subPath: log}
            - {name: config, mountPath: /etc/aliquot, readOnly: true}
            - {name: token, mountPath: /var/run/secrets/kubernetes.io/serviceaccount, readOnly: true}
            - {name: device-plugins, mountPath: /var/lib/kubelet/device-plugins}
            # To destroy a vNPU, DCMI takes this lock and edits /etc/vnpu.cfg, which the image links to /host-etc.
            # Mounting only that file would stop the pod on a node that lacks it.
            - {name: vnpu-lock, mountPath: /run/vnpu_cfg_lock}
            - {name: host-etc, mountPath: /host-etc}
            # At the node's own paths, which the agent passes on to the kubelet and the container runtime.
            - {name: limiter, mountPath: "/var/lib/aliquot"}
            # These are here with DRA off too, since a pod that started under DRA can't end without the agent.
            - {name: plugins-registry, mountPath: "/var/lib/kubelet/plugins_registry"}
            - {name: dra-plugin, mountPath: "/var/lib/kubelet/plugins/aliquot.io"}
            - {name: cdi, mountPath: "/var/run/cdi"}
      volumes:
        - {name: host, hostPath: {path: /, type: Directory}}
        - {name: nvidia, emptyDir: {}}
        - {name: ascend, emptyDir: {}}
        - {name: scratch, emptyDir: {}}
        - name: pod-resources
          hostPath: {path: "/var/lib/kubelet/pod-resources", type: Directory}
        - name: token
          projected:
            sources:
              - serviceAccountToken: {path: token}
              - configMap: {name: kube-root-ca.crt}
              - downwardAPI: {items: [{path: namespace, fieldRef: {fieldPath: metadata.namespace}}]}
        - {name: config, configMap: {name: aliquot-config}}
        - {name: device-plugins, hostPath: {path: "/var/lib/kubelet/device-plugins", type: Directory}}
        - {name: vnpu-lock, hostPath: {path: /run/vnpu_cfg_lock, type: DirectoryOrCreate}}
        - {name: host-etc, hostPath: {path: /etc, type: Directory}}
        - {name: limiter, hostPath: {path: "/var/lib/aliquot", type: DirectoryOrCreate}}
        - {name: plugins-registry, hostPath: {path: "/var/lib/kubelet/plugins_registry", type: DirectoryOrCreate}}
        - {name: dra-plugin, hostPath: {path: "/var/lib/kubelet/plugins/aliquot.io", type: DirectoryOrCreate}}
        - {name: cdi, hostPath: {path: "/var/run/cdi", type: DirectoryOrCreate}}
---
# Source: aliquot/templates/exporter.yaml
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: aliquot-exporter
  namespace: "aliquot-system"
  labels:
    app.kubernetes.io/name: aliquot
    app.kubernetes.io/component: exporter
    app.kubernetes.io/instance: "aliquot"
    app.kubernetes.io/version: "0.1.0"
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: aliquot
      app.kubernetes.io/component: exporter
  updateStrategy:
    rollingUpdate: {maxUnavailable: 25%}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: aliquot
        app.kubernetes.io/component: exporter
        app.kubernetes.io/instance: "aliquot"
        app.kubernetes.io/version: "0.1.0"
      annotations:
        kubectl.kubernetes.io/default-container: exporter
    spec:
      serviceAccountName: aliquot-exporter
      automountServiceAccountToken: false
      enableServiceLinks: false
      hostPID: true  # Drivers name processes by the host's ids.
      priorityClassName: "system-node-critical"
      tolerations:
        - effect: NoSchedule
          operator: Exists
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions:
                  - key: "accelerator"
                    operator: In
                    values: ["huawei-Ascend"]
              - matchExpressions:
                  - key: "ascend"
                    operator: In
                    values: ["on"]
              - matchExpressions:
                  - key: "gpu"
                    operator: In
                    values: ["on"]
      initContainers:
        - name: find-drivers
          image: "aliquot:0.1.0"
          imagePullPolicy: IfNotPresent
          command:
            - sh
            - -ec
            - |
              ascend=$1; shift
              while :; do
                for folder; do
                  [ -e "/host$folder/libnvidia-ml.so.1" ] || continue
                  for file in "/host$folder"/libnvidia-*.so* "/host$folder"/libcuda.so*; do
                    [ ! -e "$file" ] || ln -sf "$file" /drivers/nvidia/
                  done
                  found="NVIDIA's in $folder. "
                  break
                done
                for folder; do
                  for file in "/host$folder"/libdcgm*.so* "/host$folder"/libnvperf*.so*; do
                    [ ! -e "$file" ] || ln -sf "$file" /drivers/nvidia/
                  done
                done
                # DCGM profiles older GPUs through this. NVIDIA's own exporter gives it the second name too.
                [ ! -e /drivers/nvidia/libnvperf_dcgm_host.so ] || ln -sf libnvperf_dcgm_host.so /drivers/nvidia/libnvperf_host.so
                if [ -d "/host$ascend/lib64" ]; then
                  ln -sfn "/host$ascend" /usr/local/Ascend/driver
                  found="${found}Ascend's in $ascend."
                fi
                [ -z "$found" ] || break
                echo "No driver in $ascend $*. Install one, or set the chart's drivers values."
                sleep 10
              done
              echo "Found drivers: $found"
            - find-drivers
            - /usr/local/Ascend/driver
            - /run/nvidia/driver/usr/lib/x86_64-linux-gnu
            - /run/nvidia/driver/usr/lib/aarch64-linux-gnu
            - /run/nvidia/driver/usr/lib64
            - /home/kubernetes/bin/nvidia/lib64
            - /usr/lib/x86_64-linux-gnu/nvidia/current
            - /usr/lib/x86_64-linux-gnu
            - /usr/lib/aarch64-linux-gnu
            - /usr/lib64
          # Huawei's installer may leave its folders closed to other users.
          securityContext: {privileged: true, runAsUser: 0, readOnlyRootFilesystem: true}
          resources:
            requests: {cpu: 10m, memory: 16Mi}
            limits: {cpu: 500m, memory: 64Mi}
          volumeMounts:
            - {name: host, mountPath: /host, readOnly: true, mountPropagation: HostToContainer}
            - {name: nvidia, mountPath: /drivers/nvidia}
            - {name: ascend, mountPath: /usr/local/Ascend}
            - {name: pod-resources, mountPath: /var/lib/kubelet/pod-resources, readOnly: true}
            - {name: scratch, mountPath: /tmp, subPath: tmp}
            - {name: scratch, mountPath: /var/tmp, subPath: state}
            - {name: scratch, mountPath: /var/log, subPath: log}
      containers:
        - name: exporter
          image: "aliquot:0.1.0"
          imagePullPolicy: IfNotPresent
          command: [aliquot, exporter]
          args:
            - --kubernetes
            - --address=:9400
            - --collect-interval=30000
            - --log-format=json
            - "--host-dir=/host/var/lib/aliquot"
          env:
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: NODE_IP, valueFrom: {fieldRef: {fieldPath: status.hostIP}}}
            - name: LD_LIBRARY_PATH
              value: "/drivers/nvidia:/usr/local/Ascend/driver/lib64/driver:/usr/local/Ascend/driver/lib64/common"
          ports:
            - {name: metrics, containerPort: 9400}
          # By TCP, since --web-config-file may turn the port to TLS.
          startupProbe: {tcpSocket: {port: metrics}, periodSeconds: 2, failureThreshold: 90}
          readinessProbe: {tcpSocket: {port: metrics}}
          livenessProbe: {tcpSocket: {port: metrics}, periodSeconds: 30}
          # It opens every device without being granted one.
          securityContext: {privileged: true, runAsUser: 0, readOnlyRootFilesystem: true}
          resources:
            limits:
              cpu: "1"
              memory: 512Mi
            requests:
              cpu: 20m
              memory: 96Mi
          volumeMounts:
            - {name: host, mountPath: /host, readOnly: true, mountPropagation: HostToContainer}
            - {name: nvidia, mountPath: /drivers/nvidia}
            - {name: ascend, mountPath: /usr/local/Ascend}
            - {name: pod-resources, mountPath: /var/lib/kubelet/pod-resources, readOnly: true}
            - {name: scratch, mountPath: /tmp, subPath: tmp}
            - {name: scratch, mountPath: /var/tmp, subPath: state}
            - {name: scratch, mountPath: /var/log, subPath: log}
            - {name: token, mountPath: /var/run/secrets/kubernetes.io/serviceaccount, readOnly: true}
      volumes:
        - {name: host, hostPath: {path: /, type: Directory}}
        - {name: nvidia, emptyDir: {}}
        - {name: ascend, emptyDir: {}}
        - {name: scratch, emptyDir: {}}
        - name: pod-resources
          hostPath: {path: "/var/lib/kubelet/pod-resources", type: Directory}
        - name: token
          projected:
            sources:
              - serviceAccountToken: {path: token}
              - configMap: {name: kube-root-ca.crt}
              - downwardAPI: {items: [{path: namespace, fieldRef: {fieldPath: metadata.namespace}}]}
---
# Source: aliquot/templates/scheduler.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: aliquot-scheduler
  namespace: "aliquot-system"
  labels:
    app.kubernetes.io/name: aliquot
    app.kubernetes.io/component: scheduler
    app.kubernetes.io/instance: "aliquot"
    app.kubernetes.io/version: "0.1.0"
spec:
  replicas: 2
  # With hostNetwork there may be no node for one more.
  strategy: {rollingUpdate: {maxSurge: 0, maxUnavailable: 1}}
  selector:
    matchLabels:
      app.kubernetes.io/name: aliquot
      app.kubernetes.io/component: scheduler
  template:
    metadata:
      labels:
        app.kubernetes.io/name: aliquot
        app.kubernetes.io/component: scheduler
        app.kubernetes.io/instance: "aliquot"
        app.kubernetes.io/version: "0.1.0"
      annotations:
        aliquot.io/config: "fce156971f55248f9b713d0f5fab790ac4455ae1dce4dc18d7c171f44fcaa795"
        kubectl.kubernetes.io/default-container: scheduler
    spec:
      serviceAccountName: aliquot-scheduler
      automountServiceAccountToken: false
      enableServiceLinks: false
      priorityClassName: "system-cluster-critical"
      nodeSelector:
        kubernetes.io/os: linux
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels:
                    app.kubernetes.io/name: aliquot
                    app.kubernetes.io/component: scheduler
      initContainers:
        - name: configure
          image: "aliquot:0.1.0"
          imagePullPolicy: IfNotPresent
          command:
            - sh
            - -c
            - >-
              aliquot manifest kube-scheduler --config /etc/aliquot/device-config.yaml
              --lease aliquot-system:aliquot-scheduler > /tmp/kube-scheduler.yaml
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            runAsNonRoot: true
            runAsUser: 65532
            runAsGroup: 65532
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          resources:
            limits:
              cpu: "2"
              memory: 1Gi
            requests:
              cpu: 100m
              memory: 128Mi
          volumeMounts:
            - {name: config, mountPath: /etc/aliquot, readOnly: true}
            - {name: scratch, mountPath: /tmp}
      containers:
        - name: scheduler
          image: "aliquot:0.1.0"
          imagePullPolicy: IfNotPresent
          command: [aliquot, scheduler]
          args:
            - --config=/etc/aliquot/device-config.yaml
            - --policy=least-waste
            - --lease=aliquot-system:aliquot-scheduler
            - --webhook-address=:8443
            - --metrics-address=:9395
            - --log-format=json
            - --tls-secret=aliquot-system:aliquot-scheduler
          ports:
            - {name: webhook, containerPort: 8443}
            - {name: metrics, containerPort: 9395}
          startupProbe: {httpGet: {port: metrics, path: /readyz}, periodSeconds: 1, failureThreshold: 300}
          readinessProbe: {httpGet: {port: metrics, path: /readyz}, timeoutSeconds: 5}
          livenessProbe: {httpGet: {port: metrics, path: /healthz}, timeoutSeconds: 10, periodSeconds: 30}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            runAsNonRoot: true
            runAsUser: 65532
            runAsGroup: 65532
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          resources:
            limits:
              cpu: "2"
              memory: 1Gi
            requests:
              cpu: 100m
              memory: 128Mi
          volumeMounts:
            - {name: config, mountPath: /etc/aliquot, readOnly: true}
            - {name: token, mountPath: /var/run/secrets/kubernetes.io/serviceaccount, readOnly: true}
            - {name: scratch, mountPath: /tmp, subPath: scheduler}
        - name: kube-scheduler
          image: "registry.k8s.io/kube-scheduler:v1.34.3"
          imagePullPolicy: IfNotPresent
          command: [kube-scheduler]
          args:
            - --config=/etc/kubernetes/kube-scheduler.yaml
            - --secure-port=0
            - --logging-format=json
          # These ask its extender. Without one it must be stopped, so that it gives up the Lease.
          startupProbe: {httpGet: {port: 9395, path: /healthz}, periodSeconds: 1, failureThreshold: 60}
          livenessProbe: {httpGet: {port: 9395, path: /healthz}, timeoutSeconds: 5, periodSeconds: 5}
          securityContext:
            runAsNonRoot: true
            runAsUser: 65532
            runAsGroup: 65532
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          resources:
            limits:
              cpu: "2"
              memory: 2Gi
            requests:
              cpu: 100m
              memory: 128Mi
          volumeMounts:
            - {name: token, mountPath: /var/run/secrets/kubernetes.io/serviceaccount, readOnly: true}
            - {name: scratch, mountPath: /etc/kubernetes, readOnly: true}
      volumes:
        - {name: config, configMap: {name: aliquot-config}}
        - name: token
          projected:
            sources:
              - serviceAccountToken: {path: token}
              - configMap: {name: kube-root-ca.crt}
              - downwardAPI: {items: [{path: namespace, fieldRef: {fieldPath: metadata.namespace}}]}
        - {name: scratch, emptyDir: {medium: Memory, sizeLimit: 1Mi}}
---
# Source: aliquot/templates/admission.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: aliquot
  labels:
    app.kubernetes.io/component: admission
    app.kubernetes.io/instance: aliquot
    app.kubernetes.io/name: aliquot
    app.kubernetes.io/version: 0.1.0
  annotations:
    admissions.enforcer/disabled: "true"
webhooks:
  - admissionReviewVersions:
    - v1
    clientConfig:
      service:
        name: aliquot-scheduler
        namespace: aliquot-system
        path: /mutate
        port: 443
    failurePolicy: Fail
    matchConditions:
    - expression: (object.spec.schedulerName in ['volcano', 'kai-scheduler'] || (object.spec.containers
        + object.spec.?initContainers.orValue([])).exists(c, (has(c.resources) && has(c.resources.limits)
        && c.resources.limits.exists(name, name.lowerAscii().matches('^(nvidia[.]com/(gpu|vgpu|mig|mps)|huawei?[.]com/(ascend|npu|vnpu)|nvidia[.]com/priority$|volcano[.]sh/vgpu-number$|volcano[.]sh/vgpu-memory$|volcano[.]sh/vgpu-cores$|volcano[.]sh/vgpu-memory-percentage$)')
        && !name.matches('^(volcano[.]sh/gpu-number|volcano[.]sh/gpu-memory)$'))) ||
        (has(c.resources) && has(c.resources.requests) && c.resources.requests.exists(name,
        name.lowerAscii().matches('^(nvidia[.]com/(gpu|vgpu|mig|mps)|huawei?[.]com/(ascend|npu|vnpu)|nvidia[.]com/priority$|volcano[.]sh/vgpu-number$|volcano[.]sh/vgpu-memory$|volcano[.]sh/vgpu-cores$|volcano[.]sh/vgpu-memory-percentage$)')
        && !name.matches('^(volcano[.]sh/gpu-number|volcano[.]sh/gpu-memory)$')))))
      name: asks-for-a-device
    name: devices.aliquot.io
    namespaceSelector:
      matchExpressions:
      - key: aliquot.io/leave-to-hami
        operator: NotIn
        values:
        - "true"
    reinvocationPolicy: IfNeeded
    rules:
    - apiGroups:
      - ""
      apiVersions:
      - v1
      operations:
      - CREATE
      resources:
      - pods
    sideEffects: None
  - admissionReviewVersions:
    - v1
    clientConfig:
      service:
        name: aliquot-scheduler
        namespace: aliquot-system
        path: /mutate
        port: 443
    failurePolicy: Ignore
    matchConditions:
    - expression: request.operation == 'UPDATE' || !(object.spec.schedulerName in ['volcano',
        'kai-scheduler'] || (object.spec.containers + object.spec.?initContainers.orValue([])).exists(c,
        (has(c.resources) && has(c.resources.limits) && c.resources.limits.exists(name,
        name.lowerAscii().matches('^(nvidia[.]com/(gpu|vgpu|mig|mps)|huawei?[.]com/(ascend|npu|vnpu)|nvidia[.]com/priority$|volcano[.]sh/vgpu-number$|volcano[.]sh/vgpu-memory$|volcano[.]sh/vgpu-cores$|volcano[.]sh/vgpu-memory-percentage$)')
        && !name.matches('^(volcano[.]sh/gpu-number|volcano[.]sh/gpu-memory)$'))) ||
        (has(c.resources) && has(c.resources.requests) && c.resources.requests.exists(name,
        name.lowerAscii().matches('^(nvidia[.]com/(gpu|vgpu|mig|mps)|huawei?[.]com/(ascend|npu|vnpu)|nvidia[.]com/priority$|volcano[.]sh/vgpu-number$|volcano[.]sh/vgpu-memory$|volcano[.]sh/vgpu-cores$|volcano[.]sh/vgpu-memory-percentage$)')
        && !name.matches('^(volcano[.]sh/gpu-number|volcano[.]sh/gpu-memory)$')))))
      name: asks-for-none
    - expression: '!request.userInfo.username.startsWith(''system:node:'')'
      name: not-a-mirror
    name: others.aliquot.io
    namespaceSelector:
      matchExpressions:
      - key: kubernetes.io/metadata.name
        operator: NotIn
        values:
        - kube-system
        - aliquot-system
      - key: aliquot.io/exempt
        operator: NotIn
        values:
        - "true"
      - key: hami.io/webhook
        operator: NotIn
        values:
        - ignore
      - key: aliquot.io/leave-to-hami
        operator: NotIn
        values:
        - "true"
    reinvocationPolicy: IfNeeded
    rules:
    - apiGroups:
      - ""
      apiVersions:
      - v1
      operations:
      - CREATE
      resources:
      - pods
    - apiGroups:
      - ""
      apiVersions:
      - v1
      operations:
      - UPDATE
      resources:
      - pods/ephemeralcontainers
    sideEffects: None
    timeoutSeconds: 5
  - admissionReviewVersions:
    - v1
    clientConfig:
      service:
        name: aliquot-scheduler
        namespace: aliquot-system
        path: /mutate/cpu-pods
        port: 443
    failurePolicy: Ignore
    matchConditions:
    - expression: object.spec.schedulerName in ['default-scheduler', 'aliquot-cpu-scheduler']
      name: no-other-scheduler
    name: cpu-pods.aliquot.io
    namespaceSelector:
      matchExpressions:
      - key: aliquot.io/place-cpu-pods
        operator: In
        values:
        - "true"
      - key: aliquot.io/leave-to-hami
        operator: NotIn
        values:
        - "true"
      - key: kubernetes.io/metadata.name
        operator: NotIn
        values:
        - kube-system
        - aliquot-system
    objectSelector:
      matchExpressions:
      - key: aliquot.io/place-cpu-pods
        operator: NotIn
        values:
        - "false"
    reinvocationPolicy: IfNeeded
    rules:
    - apiGroups:
      - ""
      apiVersions:
      - v1
      operations:
      - CREATE
      resources:
      - pods
    sideEffects: None
    timeoutSeconds: 2
---
# Source: aliquot/templates/admission.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  labels:
    app.kubernetes.io/component: admission
    app.kubernetes.io/instance: aliquot
    app.kubernetes.io/name: aliquot
    app.kubernetes.io/version: 0.1.0
  name: aliquot-grants
spec:
  failurePolicy: Fail
  matchConditions:
  - expression: request.kind.kind != 'Binding' || request.userInfo.username != 'system:serviceaccount:aliquot-system:aliquot-scheduler'
    name: not-our-bind
  matchConstraints:
    resourceRules:
    - apiGroups:
      - ""
      apiVersions:
      - v1
      operations:
      - CREATE
      resources:
      - pods
      - pods/binding
      - bindings
    - apiGroups:
      - ""
      apiVersions:
      - v1
      operations:
      - UPDATE
      resources:
      - pods
      - pods/status
      - pods/ephemeralcontainers
      - pods/resize
  validations:
  - expression: (request.userInfo.username == 'system:serviceaccount:aliquot-system:aliquot-scheduler'
      && 'agent.aliquot.io/resized' in variables.before) || variables.after.all(key,
      !key.contains('grant.aliquot.io/') || (key in variables.before && variables.before[key]
      == variables.after[key])) && variables.before.all(key, !key.contains('grant.aliquot.io/')
      || (key in variables.after && variables.after[key] == variables.before[key]))
    message: only Aliquot's scheduler sets or changes grant.aliquot.io/ annotations.
      Use `aliquot resize`
  - expression: request.userInfo.username == 'system:serviceaccount:aliquot-system:aliquot-agent'
      || variables.after.all(key, !key.startsWith('agent.aliquot.io/') || (key in
      variables.before && variables.before[key] == variables.after[key])) && variables.before.all(key,
      !key.startsWith('agent.aliquot.io/') || (key in variables.after && variables.after[key]
      == variables.before[key]))
    message: only Aliquot's agent sets or removes agent.aliquot.io/ annotations
  - expression: oldObject == null || !has(oldObject.spec.nodeName) || variables.after.all(key,
      !key.matches('^hami[.]io/(vgpu|Ascend.*)-devices-allocated$') || (key in variables.before
      && variables.before[key] == variables.after[key])) && variables.before.all(key,
      !key.matches('^hami[.]io/(vgpu|Ascend.*)-devices-allocated$') || (key in variables.after
      && variables.after[key] == variables.before[key]))
    message: HAMi's record of a bound pod's devices is counted by Aliquot, and can't
      be changed
  - expression: 'request.userInfo.username == ''system:serviceaccount:aliquot-system:aliquot-scheduler''
      || (''aliquot.io/claim'' in variables.after ? variables.after[''aliquot.io/claim'']
      : '''') == (''aliquot.io/claim'' in variables.before ? variables.before[''aliquot.io/claim'']
      : '''')'
    message: only Aliquot's scheduler sets the annotation aliquot.io/claim
  - expression: request.userInfo.username == 'system:serviceaccount:aliquot-system:aliquot-scheduler'
      || variables.after.all(key, !key.startsWith('scheduler.aliquot.io/') || (key
      in variables.before && variables.before[key] == variables.after[key])) && variables.before.all(key,
      !key.startsWith('scheduler.aliquot.io/') || (key in variables.after && variables.after[key]
      == variables.before[key]))
    message: only Aliquot's scheduler sets or removes scheduler.aliquot.io/ annotations
  - expression: variables.after.all(key, !(key.split('/')[0] in ['cdi.k8s.io', 'nvidia.cdi.k8s.io'])
      || (key in variables.before && variables.before[key] == variables.after[key]))
      || variables.exempt
    message: annotations under cdi.k8s.io and nvidia.cdi.k8s.io may not be set. Devices
      follow from resource limits
  variables:
  - expression: object.metadata.?annotations.orValue({})
    name: after
  - expression: 'oldObject == null ? {} : oldObject.metadata.?annotations.orValue({})'
    name: before
  - expression: request.userInfo.username.startsWith('system:node:') || (!(object.?spec.?schedulerName.orValue('')
      in ['aliquot-scheduler', 'aliquot-claims-scheduler']) && (namespaceObject.metadata.?labels[?'kubernetes.io/metadata.name'].orValue('')
      in ['kube-system', 'aliquot-system'] || namespaceObject.metadata.?labels[?'aliquot.io/exempt'].orValue('')
      in ['true'] || namespaceObject.metadata.?labels[?'hami.io/webhook'].orValue('')
      in ['ignore'] || namespaceObject.metadata.?labels[?'aliquot.io/leave-to-hami'].orValue('')
      in ['true']))
    name: exempt
---
# Source: aliquot/templates/admission.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  labels:
    app.kubernetes.io/component: admission
    app.kubernetes.io/instance: aliquot
    app.kubernetes.io/name: aliquot
    app.kubernetes.io/version: 0.1.0
  name: aliquot-variables
spec:
  failurePolicy: Fail
  matchConditions:
  - expression: '!request.userInfo.username.startsWith(''system:node:'')'
    name: not-a-mirror
  matchConstraints:
    resourceRules:
    - apiGroups:
      - ""
      apiVersions:
      - v1
      operations:
      - CREATE
      resources:
      - pods
    - apiGroups:
      - ""
      apiVersions:
      - v1
      operations:
      - UPDATE
      resources:
      - pods/ephemeralcontainers
  validations:
  - expression: variables.containers.all(c, c.?env.orValue([]).all(e, !(e.name.trim()
      in variables.prefixes) || (!has(e.valueFrom) && e.?value.orValue('') in ['',
      'none', 'void']) || e.?valueFrom.?fieldRef.?fieldPath.orValue('') == "metadata.annotations['"
      + variables.prefixes[e.name.trim()] + c.name + "']" || (e.name.trim() == 'NVIDIA_VISIBLE_DEVICES'
      && c.name in variables.left)))
    message: NVIDIA_VISIBLE_DEVICES, ASCEND_VISIBLE_DEVICES, ASCEND_VNPU_SPECS follow
      from resource limits, and may not be set
  - expression: variables.containers.all(c, c.?envFrom.orValue([]).all(source, !source.?prefix.orValue('').contains('
      ')))
    message: an envFrom prefix may not hold a space
  - expression: variables.containers.all(c, c.?env.orValue([]).all(e, !(e.name in
      ['DOCKER_RESOURCE_GPU', 'DOCKER_RESOURCE_NVIDIA-GPU'])))
    message: DOCKER_RESOURCE_GPU and DOCKER_RESOURCE_NVIDIA-GPU may not be set
  - expression: variables.containers.all(c, c.?volumeMounts.orValue([]).all(mount,
      !mount.mountPath.contains('nvidia-container-devices')))
    message: nothing may be mounted under nvidia-container-devices
  - expression: variables.containers.all(c, !c.?env.orValue([]).exists(e, e.name ==
      'CUDA_VERSION') || c.?env.orValue([]).exists(e, e.name == 'NVIDIA_VISIBLE_DEVICES')
      || c.name in variables.left)
    message: CUDA_VERSION asks for every GPU unless NVIDIA_VISIBLE_DEVICES is set.
      Set that to void
  - expression: variables.containers.all(c, c.?env.orValue([]).all(e, e.name.trim()
      != 'MOUNT_BY_RUNTIME_FOR_DP' && (e.name.trim() != 'ASCEND_RUNTIME_OPTIONS' ||
      (!has(e.valueFrom) && e.?value.orValue('').trim() == 'NODRV'))))
    message: MOUNT_BY_RUNTIME_FOR_DP may not be set, and ASCEND_RUNTIME_OPTIONS may
      only be NODRV
  variables:
  - expression: '{''NVIDIA_VISIBLE_DEVICES'': ''gpus.grant.aliquot.io/'', ''ASCEND_VISIBLE_DEVICES'':
      ''npus.grant.aliquot.io/'', ''ASCEND_VNPU_SPECS'': ''template.grant.aliquot.io/''}'
    name: prefixes
  - expression: 'oldObject == null ? dyn((object.spec.containers + object.spec.?initContainers.orValue([])))
      : dyn(object.spec.?ephemeralContainers.orValue([]).filter(c, !oldObject.spec.?ephemeralContainers.orValue([]).exists(old,
      old.name == c.name)))'
    name: containers
  - expression: 'oldObject == null && !has(object.spec.nodeName) && !(object.spec.schedulerName
      in [''aliquot-scheduler'', ''aliquot-claims-scheduler'']) ? variables.containers.filter(c,
      c.?resources.?limits.orValue({}).exists(name, name.matches(''^(nvidia[.]com/gpu|nvidia[.]com/gpu[.]shared|nvidia[.]com/mig-.+|volcano[.]sh/vgpu-number|volcano[.]sh/gpu-number|volcano[.]sh/gpu-memory)$'')
      && string(c.?resources.?limits.orValue({})[name]) != ''0'')).map(c, c.name)
      : []'
    name: left
---
# Source: aliquot/templates/admission.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  labels:
    app.kubernetes.io/component: admission
    app.kubernetes.io/instance: aliquot
    app.kubernetes.io/name: aliquot
    app.kubernetes.io/version: 0.1.0
  name: aliquot-claims
spec:
  failurePolicy: Fail
  matchConditions:
  - expression: object.metadata.?name.orValue('').startsWith('aliquot-slices-') ||
      dyn(object).?status.?allocation.?devices.?results.orValue([]).exists(result,
      result.driver == 'aliquot.io')
    name: ours
  matchConstraints:
    resourceRules:
    - apiGroups:
      - resource.k8s.io
      apiVersions:
      - v1
      operations:
      - CREATE
      resources:
      - resourceclaims
    - apiGroups:
      - resource.k8s.io
      apiVersions:
      - v1
      operations:
      - UPDATE
      resources:
      - resourceclaims/status
  validations:
  - expression: size(variables.pods) <= 1
    message: a claim for Aliquot's slices serves one pod at a time
  - expression: '!(oldObject != null && dyn(object).?status.?allocation.hasValue()
      && size(variables.pods) < size(dyn(oldObject).?status.?reservedFor.orValue([]))
      && (request.userInfo.username == ''system:serviceaccount:aliquot-system:aliquot-scheduler''
      || request.userInfo.username == ''system:kube-scheduler'' || ''resource.kubernetes.io/delete-protection''
      in object.metadata.?finalizers.orValue([])))'
    message: a claim for Aliquot's slices stays reserved for its pod until it is deallocated
  - expression: request.userInfo.username == 'system:serviceaccount:aliquot-system:aliquot-scheduler'
      || (oldObject != null && (!dyn(object).?status.?allocation.hasValue() || dyn(object).?status.?allocation
      == dyn(oldObject).?status.?allocation) && variables.pods.all(pod, pod in dyn(oldObject).?status.?reservedFor.orValue([])))
    message: only Aliquot's scheduler allocates or reserves slices, or makes aliquot-slices-
      claims
  variables:
  - expression: dyn(object).?status.?reservedFor.orValue([])
    name: pods
---
# Source: aliquot/templates/admission.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  labels:
    app.kubernetes.io/component: admission
    app.kubernetes.io/instance: aliquot
    app.kubernetes.io/name: aliquot
    app.kubernetes.io/version: 0.1.0
  name: aliquot-deletions
spec:
  failurePolicy: Fail
  matchConditions:
  - expression: request.userInfo.username == 'system:serviceaccount:aliquot-system:aliquot-scheduler'
    name: by-the-scheduler
  matchConstraints:
    resourceRules:
    - apiGroups:
      - ""
      apiVersions:
      - v1
      operations:
      - DELETE
      resources:
      - pods
  validations:
  - expression: request.namespace == 'aliquot-system' || oldObject.metadata.?annotations.orValue({}).exists(key,
      (key.startsWith('grant.aliquot.io/') || key == 'scheduler.aliquot.io/resize')
      && oldObject.metadata.?annotations.orValue({})[key].contains('borrowed_mib'))
    message: outside its own namespace, Aliquot's scheduler deletes only pods that
      borrow memory
---
# Source: aliquot/templates/admission.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  labels:
    app.kubernetes.io/component: admission
    app.kubernetes.io/instance: aliquot
    app.kubernetes.io/name: aliquot
    app.kubernetes.io/version: 0.1.0
  name: aliquot-agent
spec:
  failurePolicy: Fail
  matchConditions:
  - expression: request.userInfo.username == 'system:serviceaccount:aliquot-system:aliquot-agent'
    name: by-an-agent
  matchConstraints:
    resourceRules:
    - apiGroups:
      - ""
      apiVersions:
      - v1
      operations:
      - UPDATE
      resources:
      - pods
  validations:
  - expression: '!request.userInfo.?extra[?''authentication.kubernetes.io/node-name''].hasValue()
      || dyn(object).spec.?nodeName.orValue('''') in request.userInfo.?extra[?''authentication.kubernetes.io/node-name''].value()'
    message: Aliquot's agent changes only its own node and that node's pods
  - expression: dyn(object).?spec.orValue({}).all(key, false || (key in dyn(oldObject).?spec.orValue({})
      && dyn(oldObject).?spec.orValue({})[key] == dyn(object).?spec.orValue({})[key]))
      && dyn(oldObject).?spec.orValue({}).all(key, false || key in dyn(object).?spec.orValue({}))
      && dyn(object).?metadata.orValue({}).all(key, key in ['annotations', 'managedFields']
      || (key in dyn(oldObject).?metadata.orValue({}) && dyn(oldObject).?metadata.orValue({})[key]
      == dyn(object).?metadata.orValue({})[key])) && dyn(oldObject).?metadata.orValue({}).all(key,
      key in ['annotations', 'managedFields'] || key in dyn(object).?metadata.orValue({}))
      && dyn(object).metadata.?annotations.orValue({}).all(key, key == 'aliquot.io/woken'
      || key.startsWith('agent.aliquot.io/') || (key in dyn(oldObject).metadata.?annotations.orValue({})
      && dyn(oldObject).metadata.?annotations.orValue({})[key] == dyn(object).metadata.?annotations.orValue({})[key]))
      && dyn(oldObject).metadata.?annotations.orValue({}).all(key, key == 'aliquot.io/woken'
      || key.startsWith('agent.aliquot.io/') || key in dyn(object).metadata.?annotations.orValue({}))
    message: Aliquot's agent changes nothing of a pod but aliquot.io/woken and what
      is under agent.aliquot.io/
---
# Source: aliquot/templates/autoscaling.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: aliquot-autoscaling
  labels:
    app.kubernetes.io/name: aliquot
    app.kubernetes.io/component: autoscaling
    app.kubernetes.io/instance: "aliquot"
    app.kubernetes.io/version: "0.1.0"
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods, nodes]}
  matchConditions:
    - name: by-the-scheduler
      expression: request.userInfo.username == 'system:serviceaccount:aliquot-system:aliquot-scheduler'
  variables:
    - name: marks
      expression: >-
        ['cluster-autoscaler.kubernetes.io/scale-down-disabled', 'karpenter.sh/do-not-disrupt',
        'aliquot.io/protected', 'aliquot.io/counted']
  validations:
    - expression: >-
        request.kind.kind != 'Pod' ||
        dyn(object).spec.?schedulingGates.orValue([]).exists(g, g.name == 'aliquot.io/placeholder') ||
        (oldObject != null &&
        !dyn(oldObject).spec.?schedulingGates.orValue([]).exists(g, g.name == 'aliquot.io/placeholder'))
      message: Aliquot's scheduler creates only placeholders, and they stay gated
    - expression: >-
        request.kind.kind != 'Node' || (dyn(object).spec == dyn(oldObject).spec &&
        dyn(object).metadata.?ownerReferences == dyn(oldObject).metadata.?ownerReferences &&
        object.metadata.?labels.orValue({}).all(key, key in variables.marks || oldObject.metadata.?labels.orValue({})[?key] == object.metadata.?labels.orValue({})[?key]) &&
        oldObject.metadata.?labels.orValue({}).all(key, key in variables.marks || key in object.metadata.?labels.orValue({})) &&
        object.metadata.?annotations.orValue({}).all(key, key in variables.marks || oldObject.metadata.?annotations.orValue({})[?key] == object.metadata.?annotations.orValue({})[?key]) &&
        oldObject.metadata.?annotations.orValue({}).all(key, key in variables.marks || key in object.metadata.?annotations.orValue({})))
      message: Aliquot's scheduler changes nothing of a node but its marks for the autoscaler
---
# Source: aliquot/templates/admission.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  labels:
    app.kubernetes.io/component: admission
    app.kubernetes.io/instance: aliquot
    app.kubernetes.io/name: aliquot
    app.kubernetes.io/version: 0.1.0
  name: aliquot-grants
spec:
  matchResources: {}
  policyName: aliquot-grants
  validationActions:
  - Deny
---
# Source: aliquot/templates/admission.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  labels:
    app.kubernetes.io/component: admission
    app.kubernetes.io/instance: aliquot
    app.kubernetes.io/name: aliquot
    app.kubernetes.io/version: 0.1.0
  name: aliquot-variables
spec:
  matchResources:
    namespaceSelector:
      matchExpressions:
      - key: kubernetes.io/metadata.name
        operator: NotIn
        values:
        - kube-system
        - aliquot-system
      - key: aliquot.io/exempt
        operator: NotIn
        values:
        - "true"
      - key: hami.io/webhook
        operator: NotIn
        values:
        - ignore
      - key: aliquot.io/leave-to-hami
        operator: NotIn
        values:
        - "true"
  policyName: aliquot-variables
  validationActions:
  - Deny
---
# Source: aliquot/templates/admission.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  labels:
    app.kubernetes.io/component: admission
    app.kubernetes.io/instance: aliquot
    app.kubernetes.io/name: aliquot
    app.kubernetes.io/version: 0.1.0
  name: aliquot-claims
spec:
  matchResources: {}
  policyName: aliquot-claims
  validationActions:
  - Deny
---
# Source: aliquot/templates/admission.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  labels:
    app.kubernetes.io/component: admission
    app.kubernetes.io/instance: aliquot
    app.kubernetes.io/name: aliquot
    app.kubernetes.io/version: 0.1.0
  name: aliquot-deletions
spec:
  matchResources: {}
  policyName: aliquot-deletions
  validationActions:
  - Deny
---
# Source: aliquot/templates/admission.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  labels:
    app.kubernetes.io/component: admission
    app.kubernetes.io/instance: aliquot
    app.kubernetes.io/name: aliquot
    app.kubernetes.io/version: 0.1.0
  name: aliquot-agent
spec:
  policyName: aliquot-agent
  validationActions:
  - Deny
---
# Source: aliquot/templates/autoscaling.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: aliquot-autoscaling
  labels:
    app.kubernetes.io/name: aliquot
    app.kubernetes.io/component: autoscaling
    app.kubernetes.io/instance: "aliquot"
    app.kubernetes.io/version: "0.1.0"
spec:
  policyName: aliquot-autoscaling
  validationActions: [Deny]
  matchResources:
    namespaceSelector:
      matchLabels: {kubernetes.io/metadata.name: "aliquot-system"}
