{{- if .Values.monitoring.enabled }}
{{- $us := list . "exporter" }}
{{- $exporter := .Values.exporter }}
{{- $counters := tpl $exporter.counters . }}
{{- if and $counters $exporter.countersConfigMap }}
{{- fail "exporter.counters and exporter.countersConfigMap are both set. Keep one." }}
{{- end }}
{{- $countersMap := $exporter.countersConfigMap | default (empty $counters | ternary "" "aliquot-counters") }}
{{- /* It needs the device configuration only to read the pods that HAMi placed. */}}
{{- $configured := and .Values.sharing.enabled .Values.config }}
{{- include "aliquot.access" $us }}
{{- with $counters }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{- include "aliquot.metadata" (list $ "counters") | nindent 2 }}
data: {{- dict "counters.csv" . | toYaml | nindent 2 }}
{{- end }}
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
      annotations: {{- merge (dict "kubectl.kubernetes.io/default-container" "exporter") $exporter.podAnnotations | toYaml | nindent 8 }}
        {{- if $configured }}
        aliquot.io/config: {{ include "aliquot.config" . | sha256sum | quote }}
        {{- end }}
    spec:
      {{- include "aliquot.account" $us | nindent 6 }}
      hostPID: true  # Drivers name processes by the host's ids.
      priorityClassName: {{ .Values.nodes.priorityClassName | quote }}
      tolerations: {{- toYaml .Values.nodes.tolerations | nindent 8 }}
      {{- with $exporter.nodeSelector }}
      nodeSelector: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- if $exporter.affinity }}
      affinity: {{- toYaml $exporter.affinity | nindent 8 }}
      {{- else if not $exporter.nodeSelector }}
      affinity: {{- include "aliquot.nodeAffinity" . | nindent 8 }}
      {{- end }}
      initContainers:
        {{- include "aliquot.findDrivers" . | nindent 8 }}
        {{- include "aliquot.extra" (list . $exporter.extraInitContainers) | nindent 8 }}
      containers:
        - name: exporter
          {{- include "aliquot.image" . | nindent 10 }}
          command: [aliquot, exporter]
          args:
            - --kubernetes
            - --address=:{{ int $exporter.port }}
            - --collect-interval={{ int $exporter.intervalMs }}
            - --log-format={{ .Values.logFormat }}
            - {{ printf "--host-dir=/host%s" .Values.nodes.limiterDir | quote }}
            {{- if $countersMap }}
            - --collectors=/etc/aliquot/counters.csv
            {{- end }}
            {{- with tpl $exporter.remoteEngine . }}
            - {{ printf "--remote-hostengine-info=%s" . | quote }}
            {{- end }}
            {{- if $configured }}
            - --config=/etc/aliquot-devices/device-config.yaml
            {{- end }}
            {{- if or .Values.hami.metrics .Values.hami.legacyMetrics }}
            - {{ ternary "--hami-legacy-metrics" "--hami-metrics" .Values.hami.legacyMetrics }}
            {{- end }}
            {{- if $exporter.slicesOnly }}
            - --slices-only
            {{- end }}
            {{- include "aliquot.extra" (list . $exporter.extraArgs) | nindent 12 }}
          env:
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: NODE_IP, valueFrom: {fieldRef: {fieldPath: status.hostIP}}}
            - name: LD_LIBRARY_PATH
              value: {{ tpl (append $exporter.extraLibraryDirs (include "aliquot.libraryPath" .) | join ":") . | quote }}
            {{- include "aliquot.extra" (list . $exporter.extraEnv) | nindent 12 }}
          ports:
            - {name: metrics, containerPort: {{ int $exporter.port }}}
          # By TCP, since --web-config-file may turn the port to TLS.
          startupProbe: {tcpSocket: {port: metrics}, periodSeconds: 2, failureThreshold: 90}
          readinessProbe: {tcpSocket: {port: metrics}}
          livenessProbe: {tcpSocket: {port: metrics}, periodSeconds: 30}
          # It opens every device without being granted one.
          securityContext: {privileged: true, runAsUser: 0, readOnlyRootFilesystem: true}
          resources: {{- toYaml $exporter.resources | nindent 12 }}
          volumeMounts:
            {{- include "aliquot.nodeMounts" . | nindent 12 }}
            {{- include "aliquot.tokenMount" . | nindent 12 }}
            {{- if $countersMap }}
            - {name: counters, mountPath: /etc/aliquot, readOnly: true}
            {{- end }}
            {{- if $configured }}
            - {name: config, mountPath: /etc/aliquot-devices, readOnly: true}
            {{- end }}
            {{- include "aliquot.extra" (list . $exporter.extraVolumeMounts) | nindent 12 }}
      volumes:
        {{- include "aliquot.nodeVolumes" . | nindent 8 }}
        {{- if $configured }}
        {{- include "aliquot.configVolume" . | nindent 8 }}
        {{- end }}
        {{- with $countersMap }}
        - {name: counters, configMap: {name: {{ quote . }}}}
        {{- end }}
        {{- include "aliquot.extra" (list . $exporter.extraVolumes) | nindent 8 }}
---
apiVersion: v1
kind: Service
metadata: {{- include "aliquot.metadata" $us | nindent 2 }}
spec:
  clusterIP: None  # Each pod has its own node's figures, so there is nothing to balance.
  selector: {{- include "aliquot.selector" $us | nindent 4 }}
  ports:
    - {name: metrics, port: {{ int $exporter.port }}, targetPort: metrics}
{{- end }}
