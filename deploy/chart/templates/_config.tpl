{{/* The device configuration: the config value, with the RuntimeClasses' names where it gives none. */}}
{{- define "aliquot.config" -}}
{{- $classes := .Values.runtimeClasses }}
{{- $implied := dict "aliquot" (dict "ascendRuntimeClassName" $classes.ascend.name) }}
{{- with include "aliquot.nvidiaClass" . }}
{{- $_ := set $implied "nvidia" (dict "runtimeClassName" .) }}
{{- end }}
{{- merge (deepCopy .Values.config) $implied | toYaml }}
{{- end }}

{{/*
The GPU pods' RuntimeClass. The GPU Operator keeps the class nvidia-cdi only while CDI is on, and NVIDIA's runtime is
then not the nodes' default. The class nvidia alone says nothing: some clusters have it with no handler behind it.
*/}}
{{- define "aliquot.nvidiaClass" -}}
{{- $class := .Values.runtimeClasses.nvidia }}
{{- if $class.name }}
{{- $class.name }}
{{- else if dig "detect" true $class }}
{{- if and (lookup "node.k8s.io/v1" "RuntimeClass" "" "nvidia-cdi") (lookup "node.k8s.io/v1" "RuntimeClass" "" "nvidia") }}
{{- "nvidia" }}
{{- end }}
{{- end }}
{{- end }}

{{/* The tail of ResourceNames.pattern: the configuration's resources that no vendor's prefix covers. */}}
{{- define "aliquot.otherNames" -}}
{{- $nvidia := .Values.config.nvidia | default dict }}
{{- $names := list ($nvidia.resourcePriorityName | default "nvidia.com/priority") }}
{{- range list "Count" "Memory" "Core" "MemoryPercentage" }}
{{- $names = append $names (get $nvidia (printf "resource%sName" .)) }}
{{- end }}
{{- $chips := .Values.config.vnpus | default list }}
{{- if kindIs "map" $chips }}
{{- $chips = $chips.configs | default list }}
{{- end }}
{{- range $alias, $_ := (.Values.config.aliquot | default dict).aliases }}
{{- $chips = append $chips (dict "commonWord" $alias) }}
{{- end }}
{{- range $chips }}
{{- $count := .resourceName | default (printf "huawei.com/%s" .commonWord) }}
{{- $memory := .resourceMemoryName | default (print $count "-memory") }}
{{- $names = concat $names (list $count $memory (.resourceCoreName | default (print $count "-core"))) }}
{{- end }}
{{- range compact $names | uniq }}
{{- if not (regexMatch "^([a-z0-9.-]+/[A-Za-z0-9_.-]+)$" .) }}
{{- fail (printf "config: %q is no resource's name. Write one such as example.com/gpu." .) }}
{{- end }}
{{- if not (regexMatch "^(nvidia[.]com/(gpu|vgpu|mig|mps)|huawei?[.]com/(ascend|npu|vnpu))" (lower .)) }}
{{- printf "|%s$" (lower . | replace "." "[.]") }}
{{- end }}
{{- end }}
{{- end }}

{{- define "aliquot.configVolume" -}}
- {name: config, configMap: {name: aliquot-config}}
{{- end }}

{{- define "aliquot.configMount" -}}
- {name: config, mountPath: /etc/aliquot, readOnly: true}
{{- end }}

{{/* (list $ CONTAINER). The checksum restarts pods when the configuration changes, since they read it once. */}}
{{- define "aliquot.configured" -}}
aliquot.io/config: {{ include "aliquot.config" (first .) | sha256sum | quote }}
kubectl.kubernetes.io/default-container: {{ index . 1 }}
{{- end }}
