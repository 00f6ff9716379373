{{- if .Values.sharing.enabled }}
{{- $us := list . "agent" }}
{{- $nodes := .Values.nodes }}
{{- $registry := printf "%s/plugins_registry" $nodes.kubeletDir | clean }}
{{- $draPlugin := printf "%s/plugins/aliquot.io" $nodes.kubeletDir | clean }}
{{- $cdi := dig "cdiDir" "/var/run/cdi" (.Values.dra | default dict) }}
{{- include "aliquot.access" $us }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {{- include "aliquot.metadata" $us | nindent 2 }}
spec:
  selector:
    matchLabels: {{- include "aliquot.selector" $us | nindent 6 }}
  updateStrategy:
    rollingUpdate: {maxUnavailable: 25%}
  template:
    metadata:
      labels: {{- include "aliquot.labels" $us | nindent 8 }}
        # While any agent's pod lacks this, the webhook gives device pods an emptyDir for the limiter's counters.
        aliquot.io/mounts-counters: "true"
      annotations: {{- include "aliquot.configured" (list . "agent") | nindent 8 }}
    spec:
      {{- include "aliquot.account" $us | nindent 6 }}
      priorityClassName: {{ $nodes.priorityClassName | quote }}
      tolerations: {{- toYaml $nodes.tolerations | nindent 8 }}
      affinity: {{- include "aliquot.nodeAffinity" . | nindent 8 }}
      initContainers: {{- include "aliquot.findDrivers" . | nindent 8 }}
      containers:
        - name: agent
          {{- include "aliquot.image" . | nindent 10 }}
          command: [aliquot, agent]
          args:
            - --config=/etc/aliquot/device-config.yaml
            - --interval={{ .Values.agent.intervalSeconds }}
            - --limiter=/opt/aliquot/libaliquot-limiter.so
            - {{ printf "--host-dir=%s" $nodes.limiterDir | quote }}
            - {{ printf "--kubelet-dir=%s" $nodes.kubeletDir | quote }}
            - {{ printf "--cdi-dir=%s" $cdi | quote }}
            {{- if not (dig "driverLimits" true .Values.agent) }}
            - --no-driver-limits
            {{- end }}
            - --log-format={{ .Values.logFormat }}
          env:
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: ALIQUOT_HOST_ROOT, value: /host}
            - {name: ALIQUOT_CDI_DIR, value: {{ quote $cdi }}}  # for aliquot doctor --node in this pod
            - {name: LD_LIBRARY_PATH, value: {{ include "aliquot.libraryPath" . | quote }}}
            {{- include "aliquot.extra" (list . .Values.agent.extraEnv) | nindent 12 }}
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
          resources: {{- toYaml .Values.agent.resources | nindent 12 }}
          volumeMounts:
            {{- include "aliquot.nodeMounts" . | nindent 12 }}
            {{- include "aliquot.configMount" . | nindent 12 }}
            {{- include "aliquot.tokenMount" . | nindent 12 }}
            - {name: device-plugins, mountPath: /var/lib/kubelet/device-plugins}
            # To destroy a vNPU, DCMI takes this lock and edits /etc/vnpu.cfg, which the image links to /host-etc.
            # Mounting only that file would stop the pod on a node that lacks it.
            - {name: vnpu-lock, mountPath: /run/vnpu_cfg_lock}
            - {name: host-etc, mountPath: /host-etc}
            # At the node's own paths, which the agent passes on to the kubelet and the container runtime.
            - {name: limiter, mountPath: {{ $nodes.limiterDir | quote }}}
            # These are here with DRA off too, since a pod that started under DRA can't end without the agent.
            - {name: plugins-registry, mountPath: {{ quote $registry }}}
            - {name: dra-plugin, mountPath: {{ quote $draPlugin }}}
            - {name: cdi, mountPath: {{ quote $cdi }}}
            {{- include "aliquot.extra" (list . .Values.agent.extraVolumeMounts) | nindent 12 }}
      volumes:
        {{- include "aliquot.nodeVolumes" . | nindent 8 }}
        {{- include "aliquot.configVolume" . | nindent 8 }}
        - {name: device-plugins, hostPath: {path: {{ $nodes.devicePluginDir | quote }}, type: Directory}}
        - {name: vnpu-lock, hostPath: {path: /run/vnpu_cfg_lock, type: DirectoryOrCreate}}
        - {name: host-etc, hostPath: {path: /etc, type: Directory}}
        - {name: limiter, hostPath: {path: {{ $nodes.limiterDir | quote }}, type: DirectoryOrCreate}}
        - {name: plugins-registry, hostPath: {path: {{ quote $registry }}, type: DirectoryOrCreate}}
        - {name: dra-plugin, hostPath: {path: {{ quote $draPlugin }}, type: DirectoryOrCreate}}
        - {name: cdi, hostPath: {path: {{ quote $cdi }}, type: DirectoryOrCreate}}
        {{- include "aliquot.extra" (list . .Values.agent.extraVolumes) | nindent 8 }}
{{- end }}
