{{/* These three take (list $ COMPONENT). `aliquot doctor` and `aliquot status` find things by the first's labels. */}}
{{- define "aliquot.selector" -}}
app.kubernetes.io/name: aliquot
app.kubernetes.io/component: {{ index . 1 }}
{{- end }}

{{- define "aliquot.labels" -}}
{{ include "aliquot.selector" . }}
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/version: {{ (first .).Chart.AppVersion | quote }}
{{- end }}

{{- define "aliquot.metadata" -}}
name: aliquot-{{ index . 1 }}
namespace: {{ (first .).Release.Namespace | quote }}
labels: {{- include "aliquot.labels" . | nindent 2 }}
{{- end }}

{{- define "aliquot.image" -}}
image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end }}

{{/* Not empty on OpenShift. `helm template` needs --api-versions to know. */}}
{{- define "aliquot.onOpenShift" -}}
{{- if .Capabilities.APIVersions.Has "security.openshift.io/v1" }}true{{ end }}
{{- end }}

{{/* A container's securityContext. OpenShift gives it a user from its namespace's range, and refuses any other. */}}
{{- define "aliquot.unprivileged" -}}
runAsNonRoot: true
{{- if not (include "aliquot.onOpenShift" .) }}
runAsUser: 65532
runAsGroup: 65532
{{- end }}
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
capabilities: {drop: [ALL]}
seccompProfile: {type: RuntimeDefault}
{{- end }}

{{/* (list $ LIST): its items, with templates in them filled in. */}}
{{- define "aliquot.extra" -}}
{{- with index . 1 }}{{ tpl (toYaml .) (first $) }}{{ end }}
{{- end }}

{{/* The account's token is mounted by hand, so that only the containers that call the API server get it. */}}
{{- define "aliquot.account" -}}
serviceAccountName: aliquot-{{ index . 1 }}
automountServiceAccountToken: false
enableServiceLinks: false
{{- with (first .).Values.imagePullSecrets }}
imagePullSecrets: {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}

{{- define "aliquot.tokenVolume" -}}
- name: token
  projected:
    sources:
      - serviceAccountToken: {path: token}
      - configMap: {name: kube-root-ca.crt}
      - downwardAPI: {items: [{path: namespace, fieldRef: {fieldPath: metadata.namespace}}]}
{{- end }}

{{- define "aliquot.tokenMount" -}}
- {name: token, mountPath: /var/run/secrets/kubernetes.io/serviceaccount, readOnly: true}
{{- end }}

{{/* (list $ COMPONENT): its service account, and the rights that `aliquot manifest` gives it. */}}
{{- define "aliquot.access" -}}
{{- $name := printf "aliquot-%s" (index . 1) -}}
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "aliquot.metadata" . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels: {{- include "aliquot.labels" . | nindent 4 }}
rules: {{- get ((first .).Files.Get "generated/rules.yaml" | fromYaml) $name | toYaml | nindent 2 }}
---
{{ include "aliquot.binding" (concat . (list $name $name)) }}
{{- end }}

{{/* (list $ COMPONENT NAME ROLE) */}}
{{- define "aliquot.binding" -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ index . 2 }}
  labels: {{- include "aliquot.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ index . 3 | quote }}}
subjects:
  - {kind: ServiceAccount, name: aliquot-{{ index . 1 }}, namespace: {{ (first .).Release.Namespace | quote }}}
{{- end }}
