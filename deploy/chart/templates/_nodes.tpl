{{/* What the pods on device nodes share. */}}

{{- define "aliquot.nodeAffinity" -}}
nodeAffinity:
  requiredDuringSchedulingIgnoredDuringExecution:
    nodeSelectorTerms:
      {{- range .Values.nodes.labels }}
      {{- $parts := splitList "=" . }}
      - matchExpressions:
          - key: {{ first $parts | quote }}
            {{- if rest $parts }}
            operator: In
            values: {{ rest $parts | toJson }}
            {{- else }}
            operator: Exists
            {{- end }}
      {{- end }}
{{- end }}

{{/*
An init container that links to whichever drivers the node has, so that one DaemonSet serves both vendors under any
runtime. NVIDIA's folder can't go on the search path whole: it often holds the node's own libc.
*/}}
{{- define "aliquot.findDrivers" -}}
- name: find-drivers
  {{- include "aliquot.image" . | nindent 2 }}
  command:
    - sh
    - -ec
    - |
      ascend=$1; shift
      while :; do
        for folder; do
          [ -e "/host$folder/libnvidia-ml.so.1" ] || continue
          for file in "/host$folder"/libnvidia-*.so* "/host$folder"/libcuda.so*; do
            [ ! -e "$file" ] || ln -sf "$file" /drivers/nvidia/
          done
          found="NVIDIA's in $folder. "
          break
        done
        for folder; do
          for file in "/host$folder"/libdcgm*.so* "/host$folder"/libnvperf*.so*; do
            [ ! -e "$file" ] || ln -sf "$file" /drivers/nvidia/
          done
        done
        # DCGM profiles older GPUs through this. NVIDIA's own exporter gives it the second name too.
        [ ! -e /drivers/nvidia/libnvperf_dcgm_host.so ] || ln -sf libnvperf_dcgm_host.so /drivers/nvidia/libnvperf_host.so
        if [ -d "/host$ascend/lib64" ]; then
          ln -sfn "/host$ascend" /usr/local/Ascend/driver
          found="${found}Ascend's in $ascend."
        fi
        [ -z "$found" ] || break
        echo "No driver in $ascend $*. Install one, or set the chart's drivers values."
        sleep 10
      done
      echo "Found drivers: $found"
    - find-drivers
    {{- prepend .Values.drivers.nvidiaLibraryDirs .Values.drivers.ascendDir | toYaml | nindent 4 }}
  # Huawei's installer may leave its folders closed to other users.
  securityContext: {privileged: true, runAsUser: 0, readOnlyRootFilesystem: true}
  resources:
    requests: {cpu: 10m, memory: 16Mi}
    limits: {cpu: 500m, memory: 64Mi}
  volumeMounts: {{- include "aliquot.nodeMounts" . | nindent 4 }}
{{- end }}

{{- define "aliquot.libraryPath" -}}
/drivers/nvidia:/usr/local/Ascend/driver/lib64/driver:/usr/local/Ascend/driver/lib64/common
{{- end }}

{{- define "aliquot.nodeMounts" -}}
- {name: host, mountPath: /host, readOnly: true, mountPropagation: HostToContainer}
- {name: nvidia, mountPath: /drivers/nvidia}
- {name: ascend, mountPath: /usr/local/Ascend}
- {name: pod-resources, mountPath: /var/lib/kubelet/pod-resources, readOnly: true}
- {name: scratch, mountPath: /tmp, subPath: tmp}
- {name: scratch, mountPath: /var/tmp, subPath: state}
- {name: scratch, mountPath: /var/log, subPath: log}
{{- end }}

{{- define "aliquot.nodeVolumes" -}}
- {name: host, hostPath: {path: /, type: Directory}}
- {name: nvidia, emptyDir: {}}
- {name: ascend, emptyDir: {}}
- {name: scratch, emptyDir: {}}
- name: pod-resources
  hostPath: {path: {{ printf "%s/pod-resources" .Values.nodes.kubeletDir | quote }}, type: Directory}
{{ include "aliquot.tokenVolume" . }}
{{- end }}
