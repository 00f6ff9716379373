{{- /* After an upgrade with --reuse-values, any of these values may be missing. */}}
{{- $rightsize := .Values.rightsize | default dict }}
{{- if $rightsize.enabled }}
{{- if not .Values.sharing.enabled }}
{{- fail "rightsize.enabled needs the scheduler and the agents. Set sharing.enabled=true." }}
{{- end }}
{{- $us := list . "rightsize" }}
{{- $namespace := .Release.Namespace }}
{{- $labels := include "aliquot.labels" $us | fromYaml }}
{{- $access := .Files.Get "generated/rightsize-access.yaml" | replace ": NAMESPACE" (printf ": %q" $namespace) }}
{{- range $access | replace "NAMESPACE" $namespace | fromYamlArray }}
{{- $_ := set .metadata "labels" $labels }}
{{ toYaml . }}
---
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "aliquot.metadata" $us | nindent 2 }}
spec:
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {{- include "aliquot.selector" $us | nindent 6 }}
  template:
    metadata:
      labels: {{- include "aliquot.labels" $us | nindent 8 }}
      annotations: {{- include "aliquot.configured" (list . "scheduler") | nindent 8 }}
    spec:
      {{- include "aliquot.account" $us | nindent 6 }}
      nodeSelector: {{- merge (dict "kubernetes.io/os" "linux") ($rightsize.nodeSelector | default dict) | toYaml | nindent 8 }}
      {{- with $rightsize.tolerations }}
      tolerations: {{- toYaml . | nindent 8 }}
      {{- end }}
      containers:
        - name: rightsize
          {{- include "aliquot.image" . | nindent 10 }}
          command: [aliquot, rightsize]
          args:
            {{- $url := required "rightsize.enabled needs an address. Set rightsize.prometheusUrl." $rightsize.prometheusUrl }}
            - {{ printf "--prometheus=%s" $url | quote }}
            - --config=/etc/aliquot/device-config.yaml
            {{- range $flag, $value := dict "window" $rightsize.window "min-hours" $rightsize.minHours "interval" $rightsize.interval }}
            {{- if $value }}
            - --{{ $flag }}={{ $value }}
            {{- end }}
            {{- end }}
            - --log-format={{ .Values.logFormat }}
            {{- with $rightsize.extraArgs }}
            {{- include "aliquot.extra" (list $ .) | nindent 12 }}
            {{- end }}
          {{- with $rightsize.extraEnv }}
          env: {{- include "aliquot.extra" (list $ .) | nindent 12 }}
          {{- end }}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext: {{- include "aliquot.unprivileged" . | nindent 12 }}
          resources: {{- $rightsize.resources | default dict | toYaml | nindent 12 }}
          volumeMounts:
            {{- include "aliquot.configMount" . | nindent 12 }}
            {{- include "aliquot.tokenMount" . | nindent 12 }}
            - {name: scratch, mountPath: /tmp}
            {{- with $rightsize.extraVolumeMounts }}
            {{- include "aliquot.extra" (list $ .) | nindent 12 }}
            {{- end }}
      volumes:
        {{- include "aliquot.configVolume" . | nindent 8 }}
        {{- include "aliquot.tokenVolume" . | nindent 8 }}
        - {name: scratch, emptyDir: {medium: Memory, sizeLimit: 1Mi}}
        {{- with $rightsize.extraVolumes }}
        {{- include "aliquot.extra" (list $ .) | nindent 8 }}
        {{- end }}
{{- end }}
