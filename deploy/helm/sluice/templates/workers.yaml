{{- range $pool, $own := .Values.pools }}
{{- $worker := mergeOverwrite (deepCopy $.Values.worker) ($own | default dict) }}
{{- $component := printf "worker-%s" ($pool | lower | replace "_" "-") }}
{{- $name := printf "%s-%s" $.Release.Name $component }}
{{- $selector := include "sluice.selector" (dict "root" $ "component" $component) }}
{{- $env := dict
  "SLUICE_URL" (printf "http://%s-server:4141" $.Release.Name)
  "SLUICE_POOL" $pool
  "SLUICE_DATA_DIR" "/var/lib/sluice" }}
---
# Each keeps its disk, from which it delivers what an interrupted apply left.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}
spec:
  serviceName: {{ $name }}
  replicas: {{ $worker.replicas }}
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- $selector | nindent 6 }}
  template:
    metadata:
      labels: {{- $selector | nindent 8 }}
      annotations:
        # An autoscaler waits far less long than an apply may take.
        cluster-autoscaler.kubernetes.io/safe-to-evict: "false"
    spec:
      {{- include "sluice.pod" $ | nindent 6 }}
      terminationGracePeriodSeconds: {{ $worker.terminationGracePeriodSeconds | int }}
      serviceAccountName: {{ $worker.serviceAccountName | quote }}
      nodeSelector: {{ toJson $worker.nodeSelector }}
      tolerations: {{ toJson $worker.tolerations }}
      containers:
        - name: worker
          {{- include "sluice.container" (dict "root" $ "tag" $worker.tag) | nindent 10 }}
          args: [sluice, worker]
          envFrom:
            - secretRef: {name: {{ $worker.secret | quote }}}
          env: {{- include "sluice.env" (dict "own" $env "given" $worker.env) | trim | nindent 12 }}
          resources: {{ toJson $worker.resources }}
          volumeMounts:
            - {name: data, mountPath: /var/lib/sluice}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: tmp
          emptyDir: {}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        {{- with $worker.storageClass }}
        storageClassName: {{ . | quote }}
        {{- end }}
        resources:
          requests: {storage: {{ $worker.storage | quote }}}
{{- end }}
