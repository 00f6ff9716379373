# Written by `make chart`. Don't edit it.
- apiVersion: rbac.authorization.k8s.io/v1
  kind: ClusterRole
  metadata:
    name: aliquot-agent-dra
  rules:
  - apiGroups:
    - ''
    resources:
    - nodes/status
    verbs:
    - patch
- apiVersion: rbac.authorization.k8s.io/v1
  kind: ClusterRoleBinding
  metadata:
    name: aliquot-agent-dra
  roleRef:
    apiGroup: rbac.authorization.k8s.io
    kind: ClusterRole
    name: aliquot-agent-dra
  subjects:
  - kind: ServiceAccount
    name: aliquot-agent
    namespace: NAMESPACE
- apiVersion: admissionregistration.k8s.io/v1
  kind: ValidatingAdmissionPolicy
  metadata:
    name: aliquot-agent-dra
  spec:
    failurePolicy: Fail
    matchConstraints:
      resourceRules:
      - apiGroups:
        - ''
        apiVersions:
        - v1
        operations:
        - UPDATE
        resources:
        - nodes/status
    matchConditions:
    - name: by-an-agent
      expression: request.userInfo.username == 'system:serviceaccount:NAMESPACE:aliquot-agent'
    validations:
    - expression: '!request.userInfo.?extra[?''authentication.kubernetes.io/node-name''].hasValue() || object.metadata.name in request.userInfo.?extra[?''authentication.kubernetes.io/node-name''].value()'
      message: Aliquot's agent changes only its own node and that node's pods
    - expression: dyn(object).?status.orValue({}).all(key, key in ['capacity', 'allocatable'] || (key in dyn(oldObject).?status.orValue({}) && dyn(oldObject).?status.orValue({})[key] == dyn(object).?status.orValue({})[key])) && dyn(oldObject).?status.orValue({}).all(key, key in ['capacity', 'allocatable'] || key in dyn(object).?status.orValue({})) && dyn(object).status.?capacity.orValue({}).all(key, key in dyn(oldObject).status.?capacity.orValue({}) && dyn(oldObject).status.?capacity.orValue({})[key] == dyn(object).status.?capacity.orValue({})[key]) && dyn(oldObject).status.?capacity.orValue({}).all(key, key in dyn(object).status.?capacity.orValue({}) || key.contains('/')) && dyn(object).status.?allocatable.orValue({}).all(key, key in dyn(oldObject).status.?allocatable.orValue({}) && dyn(oldObject).status.?allocatable.orValue({})[key] == dyn(object).status.?allocatable.orValue({})[key]) && dyn(oldObject).status.?allocatable.orValue({}).all(key, key in dyn(object).status.?allocatable.orValue({}) || key.contains('/'))
      message: Aliquot's agent only removes extended resources from a node's status
- apiVersion: admissionregistration.k8s.io/v1
  kind: ValidatingAdmissionPolicyBinding
  metadata:
    name: aliquot-agent-dra
  spec:
    policyName: aliquot-agent-dra
    validationActions:
    - Deny
