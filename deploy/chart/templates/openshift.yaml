{{- /*
OpenShift admits a pod only under a SecurityContextConstraints that its account may use. All may use restricted-v2,
which is enough for every pod but these.
*/}}
{{- if include "aliquot.onOpenShift" . }}
{{- $needs := dict }}
{{- if .Values.sharing.enabled }}
{{- $_ := set $needs "agent" "privileged" }}
{{- if .Values.scheduler.hostNetwork }}
{{- $_ := set $needs "scheduler" "hostnetwork-v2" }}
{{- end }}
{{- end }}
{{- if .Values.monitoring.enabled }}
{{- $_ := set $needs "exporter" "privileged" }}
{{- if .Values.dcgm.enabled }}
{{- $_ := set $needs "dcgm" "privileged" }}
{{- end }}
{{- end }}
{{- range $component, $constraints := $needs }}
{{- $metadata := include "aliquot.metadata" (list $ (printf "%s-scc" $component)) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- $metadata | nindent 2 }}
rules:
  - apiGroups: [security.openshift.io]
    resources: [securitycontextconstraints]
    resourceNames: [{{ $constraints }}]
    verbs: [use]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{- $metadata | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: aliquot-{{ $component }}-scc}
subjects:
  - {kind: ServiceAccount, name: aliquot-{{ $component }}, namespace: {{ $.Release.Namespace | quote }}}
{{- end }}
{{- end }}
