{{- define "aliquot.grafanaFiles" -}}
{{- if not (or .Values.grafana.prometheusUrl .Values.gke.frontend.enabled) }}
{{- fail "Grafana has no data source. Set grafana.prometheusUrl, or gke.frontend.enabled=true." }}
{{- end }}
{{- $url := .Values.grafana.prometheusUrl | default (printf "http://aliquot-frontend.%s.svc:9090" .Release.Namespace) -}}
datasources.yaml: |
  apiVersion: 1
  datasources:
    - name: Prometheus
      uid: prometheus
      type: prometheus
      access: proxy
      isDefault: true
      url: {{ replace "$" "$$" $url | quote }}
      # Managed Prometheus answers only some calls by POST, and is as Prometheus 2.40.
      jsonData: {timeInterval: {{ include "aliquot.scrapeInterval" . }}, httpMethod: GET, prometheusType: Prometheus, prometheusVersion: 2.40.0}
providers.yaml: |
  apiVersion: 1
  providers:
    - {name: aliquot, type: file, options: {path: /etc/grafana/dashboards}}
aliquot.json: {{ .Files.Get "dashboards/grafana.json" | mustFromJson | toRawJson | quote }}
{{- end }}

{{- if .Values.grafana.enabled }}
{{- $us := list . "grafana" }}
{{- $grafana := .Values.grafana }}
{{- $files := include "aliquot.grafanaFiles" . }}
{{- range $grafana.extraEnv }}
{{- if regexMatch "^GF_(AUTH_ANONYMOUS_|SECURITY_ADMIN_PASSWORD)" (toString .name) }}
{{- fail (printf "grafana.extraEnv may not set %s. Everyone signs in, and the password is in grafana.adminSecret." .name) }}
{{- end }}
{{- end }}
{{ include "aliquot.plainAccount" $us }}
{{- if not $grafana.adminSecret }}
---
apiVersion: v1
kind: Secret
metadata: {{- include "aliquot.metadata" $us | nindent 2 }}
data:
  {{- /* An upgrade keeps it, since Grafana reads it only when it makes its database. */}}
  password: {{ lookup "v1" "Secret" .Release.Namespace "aliquot-grafana" | dig "data" "password" (randAlphaNum 32 | b64enc) | quote }}
{{- end }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{- include "aliquot.metadata" $us | nindent 2 }}
data: {{- $files | nindent 2 }}
---
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "aliquot.metadata" $us | nindent 2 }}
spec:
  selector:
    matchLabels: {{- include "aliquot.selector" $us | nindent 6 }}
  template:
    metadata:
      labels: {{- include "aliquot.labels" $us | nindent 8 }}
      annotations:
        checksum/files: {{ sha256sum $files | quote }}  # Data sources are read only at the start.
    spec:
      {{- include "aliquot.account" $us | nindent 6 }}
      nodeSelector: {kubernetes.io/os: linux}
      containers:
        - name: grafana
          image: {{ printf "%s:%s" $grafana.image.repository $grafana.image.tag | quote }}
          env:
            - {name: GF_AUTH_ANONYMOUS_ENABLED, value: "false"}
            - name: GF_SECURITY_ADMIN_PASSWORD
              valueFrom:
                secretKeyRef: {name: {{ $grafana.adminSecret | default "aliquot-grafana" | quote }}, key: password}
            - {name: GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH, value: /etc/grafana/dashboards/aliquot.json}
            {{- if $grafana.ingress.enabled }}
            - {name: GF_SERVER_ROOT_URL, value: {{ printf "https://%s/" $grafana.ingress.host | quote }}}
            {{- end }}
            {{- with $grafana.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - {name: web, containerPort: 3000}
          startupProbe: {httpGet: {path: /api/health, port: web}, periodSeconds: 5, failureThreshold: 60}
          readinessProbe: {httpGet: {path: /api/health, port: web}}
          livenessProbe: {httpGet: {path: /api/health, port: web}, periodSeconds: 30, timeoutSeconds: 10}
          {{- /* 472 is the image's own user. */}}
          {{- $user := include "aliquot.onOpenShift" . | empty | ternary (dict "runAsUser" 472 "runAsGroup" 472) dict }}
          securityContext: {{- merge $user (include "aliquot.unprivileged" . | fromYaml) | toYaml | nindent 12 }}
          resources: {{- toYaml $grafana.resources | nindent 12 }}
          volumeMounts:
            - {name: datasources, mountPath: /etc/grafana/provisioning/datasources, readOnly: true}
            - {name: providers, mountPath: /etc/grafana/provisioning/dashboards, readOnly: true}
            - {name: dashboards, mountPath: /etc/grafana/dashboards, readOnly: true}
            - {name: data, mountPath: /var/lib/grafana}
            - {name: tmp, mountPath: /tmp}
      volumes:
        {{- range $name, $file := dict "datasources" "datasources.yaml" "providers" "providers.yaml" "dashboards" "aliquot.json" }}
        - {name: {{ $name }}, configMap: {name: aliquot-grafana, items: [{key: {{ $file }}, path: {{ $file }}}]}}
        {{- end }}
        - {name: data, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
---
apiVersion: v1
kind: Service
metadata: {{- include "aliquot.metadata" $us | nindent 2 }}
  annotations: {{- toYaml $grafana.serviceAnnotations | nindent 4 }}
spec:
  selector: {{- include "aliquot.selector" $us | nindent 4 }}
  ports:
    - {name: web, port: 3000, targetPort: web}
{{- end }}
