{{- if .Values.sharing.enabled }}
{{- /* The same objects as in kube/access.py, which says what they are for. A test compares them. */}}
{{- $us := list . "autoscaling" }}
{{- $namespace := .Release.Namespace }}
# With no data, so that an upgrade leaves alone the node groups that the scheduler has learnt.
apiVersion: v1
kind: ConfigMap
metadata: {{- include "aliquot.metadata" $us | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "aliquot.metadata" $us | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [create, delete]}
  - {apiGroups: [""], resources: [pods/status], verbs: [patch]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [aliquot-autoscaling], verbs: [get, patch]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [aliquot-rightsize], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{- include "aliquot.metadata" $us | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: aliquot-autoscaling}
subjects:
  - {kind: ServiceAccount, name: aliquot-scheduler, namespace: {{ quote $namespace }}}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: aliquot-autoscaling
  labels: {{- include "aliquot.labels" $us | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods, nodes]}
  matchConditions:
    - name: by-the-scheduler
      expression: request.userInfo.username == 'system:serviceaccount:{{ $namespace }}:aliquot-scheduler'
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
        dyn(object).metadata.?ownerReferences == dyn(oldObject).metadata.?ownerReferences
        {{- range $field := list "labels" "annotations" }}
        {{- $after := printf "object.metadata.?%s.orValue({})" $field }}
        {{- $before := printf "oldObject.metadata.?%s.orValue({})" $field }} &&
        {{ $after }}.all(key, key in variables.marks || {{ $before }}[?key] == {{ $after }}[?key]) &&
        {{ $before }}.all(key, key in variables.marks || key in {{ $after }})
        {{- end }})
      message: Aliquot's scheduler changes nothing of a node but its marks for the autoscaler
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: aliquot-autoscaling
  labels: {{- include "aliquot.labels" $us | nindent 4 }}
spec:
  policyName: aliquot-autoscaling
  validationActions: [Deny]
  matchResources:
    namespaceSelector:
      matchLabels: {kubernetes.io/metadata.name: {{ quote $namespace }}}
{{- end }}
