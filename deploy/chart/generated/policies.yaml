# Written by `make chart`. Don't edit it.
- apiVersion: admissionregistration.k8s.io/v1
  kind: ValidatingAdmissionPolicy
  metadata:
    name: aliquot-grants
  spec:
    failurePolicy: Fail
    matchConstraints:
      resourceRules:
      - apiGroups:
        - ''
        apiVersions:
        - v1
        operations:
        - CREATE
        resources:
        - pods
        - pods/binding
        - bindings
      - apiGroups:
        - ''
        apiVersions:
        - v1
        operations:
        - UPDATE
        resources:
        - pods
        - pods/status
        - pods/ephemeralcontainers
        - pods/resize
    matchConditions:
    - name: not-our-bind
      expression: request.kind.kind != 'Binding' || request.userInfo.username != 'system:serviceaccount:NAMESPACE:aliquot-scheduler'
    variables:
    - name: after
      expression: object.metadata.?annotations.orValue({})
    - name: before
      expression: 'oldObject == null ? {} : oldObject.metadata.?annotations.orValue({})'
    - name: exempt
      expression: request.userInfo.username.startsWith('system:node:') || (!(object.?spec.?schedulerName.orValue('') in ['aliquot-scheduler', 'aliquot-claims-scheduler']) && (namespaceObject.metadata.?labels[?'kubernetes.io/metadata.name'].orValue('') in ['kube-system', 'NAMESPACE'] || namespaceObject.metadata.?labels[?'aliquot.io/exempt'].orValue('') in ['true'] || namespaceObject.metadata.?labels[?'hami.io/webhook'].orValue('') in ['ignore'] || namespaceObject.metadata.?labels[?'aliquot.io/leave-to-hami'].orValue('') in ['true']))
    validations:
    - expression: (request.userInfo.username == 'system:serviceaccount:NAMESPACE:aliquot-scheduler' && 'agent.aliquot.io/resized' in variables.before) || variables.after.all(key, !key.contains('grant.aliquot.io/') || (key in variables.before && variables.before[key] == variables.after[key])) && variables.before.all(key, !key.contains('grant.aliquot.io/') || (key in variables.after && variables.after[key] == variables.before[key]))
      message: only Aliquot's scheduler sets or changes grant.aliquot.io/ annotations. Use `aliquot resize`
    - expression: request.userInfo.username == 'system:serviceaccount:NAMESPACE:aliquot-agent' || variables.after.all(key, !key.startsWith('agent.aliquot.io/') || (key in variables.before && variables.before[key] == variables.after[key])) && variables.before.all(key, !key.startsWith('agent.aliquot.io/') || (key in variables.after && variables.after[key] == variables.before[key]))
      message: only Aliquot's agent sets or removes agent.aliquot.io/ annotations
    - expression: oldObject == null || !has(oldObject.spec.nodeName) || variables.after.all(key, !key.matches('^hami[.]io/(vgpu|Ascend.*)-devices-allocated$') || (key in variables.before && variables.before[key] == variables.after[key])) && variables.before.all(key, !key.matches('^hami[.]io/(vgpu|Ascend.*)-devices-allocated$') || (key in variables.after && variables.after[key] == variables.before[key]))
      message: HAMi's record of a bound pod's devices is counted by Aliquot, and can't be changed
    - expression: 'request.userInfo.username == ''system:serviceaccount:NAMESPACE:aliquot-scheduler'' || (''aliquot.io/claim'' in variables.after ? variables.after[''aliquot.io/claim''] : '''') == (''aliquot.io/claim'' in variables.before ? variables.before[''aliquot.io/claim''] : '''')'
      message: only Aliquot's scheduler sets the annotation aliquot.io/claim
    - expression: request.userInfo.username == 'system:serviceaccount:NAMESPACE:aliquot-scheduler' || variables.after.all(key, !key.startsWith('scheduler.aliquot.io/') || (key in variables.before && variables.before[key] == variables.after[key])) && variables.before.all(key, !key.startsWith('scheduler.aliquot.io/') || (key in variables.after && variables.after[key] == variables.before[key]))
      message: only Aliquot's scheduler sets or removes scheduler.aliquot.io/ annotations
    - expression: variables.after.all(key, !(key.split('/')[0] in ['cdi.k8s.io', 'nvidia.cdi.k8s.io']) || (key in variables.before && variables.before[key] == variables.after[key])) || variables.exempt
      message: annotations under cdi.k8s.io and nvidia.cdi.k8s.io may not be set. Devices follow from resource limits
- apiVersion: admissionregistration.k8s.io/v1
  kind: ValidatingAdmissionPolicyBinding
  metadata:
    name: aliquot-grants
  spec:
    policyName: aliquot-grants
    validationActions:
    - Deny
    matchResources: {}
- apiVersion: admissionregistration.k8s.io/v1
  kind: ValidatingAdmissionPolicy
  metadata:
    name: aliquot-variables
  spec:
    failurePolicy: Fail
    matchConstraints:
      resourceRules:
      - apiGroups:
        - ''
        apiVersions:
        - v1
        operations:
        - CREATE
        resources:
        - pods
      - apiGroups:
        - ''
        apiVersions:
        - v1
        operations:
        - UPDATE
        resources:
        - pods/ephemeralcontainers
    matchConditions:
    - name: not-a-mirror
      expression: '!request.userInfo.username.startsWith(''system:node:'')'
    variables:
    - name: prefixes
      expression: '{''NVIDIA_VISIBLE_DEVICES'': ''gpus.grant.aliquot.io/'', ''ASCEND_VISIBLE_DEVICES'': ''npus.grant.aliquot.io/'', ''ASCEND_VNPU_SPECS'': ''template.grant.aliquot.io/''}'
    - name: containers
      expression: 'oldObject == null ? dyn((object.spec.containers + object.spec.?initContainers.orValue([]))) : dyn(object.spec.?ephemeralContainers.orValue([]).filter(c, !oldObject.spec.?ephemeralContainers.orValue([]).exists(old, old.name == c.name)))'
    - name: left
      expression: 'oldObject == null && !has(object.spec.nodeName) && !(object.spec.schedulerName in [''aliquot-scheduler'', ''aliquot-claims-scheduler'']) ? variables.containers.filter(c, c.?resources.?limits.orValue({}).exists(name, name.matches(''^(nvidia[.]com/gpu|nvidia[.]com/gpu[.]shared|nvidia[.]com/mig-.+|volcano[.]sh/vgpu-number|volcano[.]sh/gpu-number|volcano[.]sh/gpu-memory)$'') && string(c.?resources.?limits.orValue({})[name]) != ''0'')).map(c, c.name) : []'
    validations:
    - expression: variables.containers.all(c, c.?env.orValue([]).all(e, !(e.name.trim() in variables.prefixes) || (!has(e.valueFrom) && e.?value.orValue('') in ['', 'none', 'void']) || e.?valueFrom.?fieldRef.?fieldPath.orValue('') == "metadata.annotations['" + variables.prefixes[e.name.trim()] + c.name + "']" || (e.name.trim() == 'NVIDIA_VISIBLE_DEVICES' && c.name in variables.left)))
      message: NVIDIA_VISIBLE_DEVICES, ASCEND_VISIBLE_DEVICES, ASCEND_VNPU_SPECS follow from resource limits, and may not be set
    - expression: variables.containers.all(c, c.?envFrom.orValue([]).all(source, !source.?prefix.orValue('').contains(' ')))
      message: an envFrom prefix may not hold a space
    - expression: variables.containers.all(c, c.?env.orValue([]).all(e, !(e.name in ['DOCKER_RESOURCE_GPU', 'DOCKER_RESOURCE_NVIDIA-GPU'])))
      message: DOCKER_RESOURCE_GPU and DOCKER_RESOURCE_NVIDIA-GPU may not be set
    - expression: variables.containers.all(c, c.?volumeMounts.orValue([]).all(mount, !mount.mountPath.contains('nvidia-container-devices')))
      message: nothing may be mounted under nvidia-container-devices
    - expression: variables.containers.all(c, !c.?env.orValue([]).exists(e, e.name == 'CUDA_VERSION') || c.?env.orValue([]).exists(e, e.name == 'NVIDIA_VISIBLE_DEVICES') || c.name in variables.left)
      message: CUDA_VERSION asks for every GPU unless NVIDIA_VISIBLE_DEVICES is set. Set that to void
    - expression: variables.containers.all(c, c.?env.orValue([]).all(e, e.name.trim() != 'MOUNT_BY_RUNTIME_FOR_DP' && (e.name.trim() != 'ASCEND_RUNTIME_OPTIONS' || (!has(e.valueFrom) && e.?value.orValue('').trim() == 'NODRV'))))
      message: MOUNT_BY_RUNTIME_FOR_DP may not be set, and ASCEND_RUNTIME_OPTIONS may only be NODRV
- apiVersion: admissionregistration.k8s.io/v1
  kind: ValidatingAdmissionPolicyBinding
  metadata:
    name: aliquot-variables
  spec:
    policyName: aliquot-variables
    validationActions:
    - Deny
    matchResources:
      namespaceSelector:
        matchExpressions:
        - key: kubernetes.io/metadata.name
          operator: NotIn
          values:
          - kube-system
          - NAMESPACE
        - key: aliquot.io/exempt
          operator: NotIn
          values:
          - 'true'
        - key: hami.io/webhook
          operator: NotIn
          values:
          - ignore
        - key: aliquot.io/leave-to-hami
          operator: NotIn
          values:
          - 'true'
- apiVersion: admissionregistration.k8s.io/v1
  kind: ValidatingAdmissionPolicy
  metadata:
    name: aliquot-claims
  spec:
    failurePolicy: Fail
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
    matchConditions:
    - name: ours
      expression: object.metadata.?name.orValue('').startsWith('aliquot-slices-') || dyn(object).?status.?allocation.?devices.?results.orValue([]).exists(result, result.driver == 'aliquot.io')
    variables:
    - name: pods
      expression: dyn(object).?status.?reservedFor.orValue([])
    validations:
    - expression: size(variables.pods) <= 1
      message: a claim for Aliquot's slices serves one pod at a time
    - expression: '!(oldObject != null && dyn(object).?status.?allocation.hasValue() && size(variables.pods) < size(dyn(oldObject).?status.?reservedFor.orValue([])) && (request.userInfo.username == ''system:serviceaccount:NAMESPACE:aliquot-scheduler'' || request.userInfo.username == ''system:kube-scheduler'' || ''resource.kubernetes.io/delete-protection'' in object.metadata.?finalizers.orValue([])))'
      message: a claim for Aliquot's slices stays reserved for its pod until it is deallocated
    - expression: request.userInfo.username == 'system:serviceaccount:NAMESPACE:aliquot-scheduler' || (oldObject != null && (!dyn(object).?status.?allocation.hasValue() || dyn(object).?status.?allocation == dyn(oldObject).?status.?allocation) && variables.pods.all(pod, pod in dyn(oldObject).?status.?reservedFor.orValue([])))
      message: only Aliquot's scheduler allocates or reserves slices, or makes aliquot-slices- claims
- apiVersion: admissionregistration.k8s.io/v1
  kind: ValidatingAdmissionPolicyBinding
  metadata:
    name: aliquot-claims
  spec:
    policyName: aliquot-claims
    validationActions:
    - Deny
    matchResources: {}
- apiVersion: admissionregistration.k8s.io/v1
  kind: ValidatingAdmissionPolicy
  metadata:
    name: aliquot-deletions
  spec:
    failurePolicy: Fail
    matchConstraints:
      resourceRules:
      - apiGroups:
        - ''
        apiVersions:
        - v1
        operations:
        - DELETE
        resources:
        - pods
    matchConditions:
    - name: by-the-scheduler
      expression: request.userInfo.username == 'system:serviceaccount:NAMESPACE:aliquot-scheduler'
    validations:
    - expression: request.namespace == 'NAMESPACE' || oldObject.metadata.?annotations.orValue({}).exists(key, (key.startsWith('grant.aliquot.io/') || key == 'scheduler.aliquot.io/resize') && oldObject.metadata.?annotations.orValue({})[key].contains('borrowed_mib'))
      message: outside its own namespace, Aliquot's scheduler deletes only pods that borrow memory
- apiVersion: admissionregistration.k8s.io/v1
  kind: ValidatingAdmissionPolicyBinding
  metadata:
    name: aliquot-deletions
  spec:
    policyName: aliquot-deletions
    validationActions:
    - Deny
    matchResources: {}
- apiVersion: admissionregistration.k8s.io/v1
  kind: ValidatingAdmissionPolicy
  metadata:
    name: aliquot-agent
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
    - name: by-an-agent
      expression: request.userInfo.username == 'system:serviceaccount:NAMESPACE:aliquot-agent'
    validations:
    - expression: '!request.userInfo.?extra[?''authentication.kubernetes.io/node-name''].hasValue() || dyn(object).spec.?nodeName.orValue('''') in request.userInfo.?extra[?''authentication.kubernetes.io/node-name''].value()'
      message: Aliquot's agent changes only its own node and that node's pods
    - expression: dyn(object).?spec.orValue({}).all(key, false || (key in dyn(oldObject).?spec.orValue({}) && dyn(oldObject).?spec.orValue({})[key] == dyn(object).?spec.orValue({})[key])) && dyn(oldObject).?spec.orValue({}).all(key, false || key in dyn(object).?spec.orValue({})) && dyn(object).?metadata.orValue({}).all(key, key in ['annotations', 'managedFields'] || (key in dyn(oldObject).?metadata.orValue({}) && dyn(oldObject).?metadata.orValue({})[key] == dyn(object).?metadata.orValue({})[key])) && dyn(oldObject).?metadata.orValue({}).all(key, key in ['annotations', 'managedFields'] || key in dyn(object).?metadata.orValue({})) && dyn(object).metadata.?annotations.orValue({}).all(key, key == 'aliquot.io/woken' || key.startsWith('agent.aliquot.io/') || (key in dyn(oldObject).metadata.?annotations.orValue({}) && dyn(oldObject).metadata.?annotations.orValue({})[key] == dyn(object).metadata.?annotations.orValue({})[key])) && dyn(oldObject).metadata.?annotations.orValue({}).all(key, key == 'aliquot.io/woken' || key.startsWith('agent.aliquot.io/') || key in dyn(object).metadata.?annotations.orValue({}))
      message: Aliquot's agent changes nothing of a pod but aliquot.io/woken and what is under agent.aliquot.io/
- apiVersion: admissionregistration.k8s.io/v1
  kind: ValidatingAdmissionPolicyBinding
  metadata:
    name: aliquot-agent
  spec:
    policyName: aliquot-agent
    validationActions:
    - Deny
