# Written by `make chart`. Don't edit it.
- apiVersion: v1
  kind: ServiceAccount
  metadata:
    name: aliquot-rightsize
    namespace: NAMESPACE
- apiVersion: v1
  kind: ConfigMap
  metadata:
    name: aliquot-rightsize
    namespace: NAMESPACE
- apiVersion: rbac.authorization.k8s.io/v1
  kind: Role
  metadata:
    name: aliquot-rightsize
    namespace: NAMESPACE
  rules:
  - apiGroups:
    - ''
    resources:
    - configmaps
    resourceNames:
    - aliquot-rightsize
    verbs:
    - get
    - patch
- apiVersion: rbac.authorization.k8s.io/v1
  kind: RoleBinding
  metadata:
    name: aliquot-rightsize
    namespace: NAMESPACE
  roleRef:
    apiGroup: rbac.authorization.k8s.io
    kind: Role
    name: aliquot-rightsize
  subjects:
  - kind: ServiceAccount
    name: aliquot-rightsize
    namespace: NAMESPACE
- apiVersion: rbac.authorization.k8s.io/v1
  kind: ClusterRole
  metadata:
    name: aliquot-rightsize
  rules:
  - apiGroups:
    - ''
    resources:
    - pods
    verbs:
    - list
    - watch
    - patch
  - apiGroups:
    - ''
    resources:
    - events
    verbs:
    - create
- apiVersion: rbac.authorization.k8s.io/v1
  kind: ClusterRoleBinding
  metadata:
    name: aliquot-rightsize
  roleRef:
    apiGroup: rbac.authorization.k8s.io
    kind: ClusterRole
    name: aliquot-rightsize
  subjects:
  - kind: ServiceAccount
    name: aliquot-rightsize
    namespace: NAMESPACE
- apiVersion: admissionregistration.k8s.io/v1
  kind: ValidatingAdmissionPolicy
  metadata:
    name: aliquot-rightsize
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
        - pods
    matchConditions:
    - name: by-the-controller
      expression: request.userInfo.username == 'system:serviceaccount:NAMESPACE:aliquot-rightsize'
    validations:
    - expression: oldObject.metadata.?annotations.orValue({}).exists(key, key in ['aliquot.io/right-size', 'aliquot.io/right-sized'])
      message: Aliquot's right-sizing changes only pods that opt in
    - expression: dyn(object).spec == dyn(oldObject).spec && dyn(object).?metadata.orValue({}).all(key, key in ['annotations', 'managedFields'] || (key in dyn(oldObject).?metadata.orValue({}) && dyn(oldObject).?metadata.orValue({})[key] == dyn(object).?metadata.orValue({})[key])) && dyn(oldObject).?metadata.orValue({}).all(key, key in ['annotations', 'managedFields'] || key in dyn(object).?metadata.orValue({})) && dyn(object).metadata.?annotations.orValue({}).all(key, key in ['aliquot.io/resize', 'aliquot.io/cut-from', 'aliquot.io/right-sized'] || (key in dyn(oldObject).metadata.?annotations.orValue({}) && dyn(oldObject).metadata.?annotations.orValue({})[key] == dyn(object).metadata.?annotations.orValue({})[key])) && dyn(oldObject).metadata.?annotations.orValue({}).all(key, key in ['aliquot.io/resize', 'aliquot.io/cut-from', 'aliquot.io/right-sized'] || key in dyn(object).metadata.?annotations.orValue({}))
      message: Aliquot's right-sizing changes nothing of a pod but the annotations aliquot.io/resize, aliquot.io/cut-from, aliquot.io/right-sized
- apiVersion: admissionregistration.k8s.io/v1
  kind: ValidatingAdmissionPolicyBinding
  metadata:
    name: aliquot-rightsize
  spec:
    policyName: aliquot-rightsize
    validationActions:
    - Deny
