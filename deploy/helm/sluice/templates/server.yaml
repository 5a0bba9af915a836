{{- $name := printf "%s-server" .Release.Name }}
{{- $selector := include "sluice.selector" (dict "root" . "component" "server") }}
{{- $env := dict
  "SLUICE_LISTEN" "0.0.0.0:4141"
  "SLUICE_METRICS_LISTEN" "0.0.0.0:9141"
  "SLUICE_URL" (required "set url" .Values.url)
  "SLUICE_REPO_ALLOWLIST" (required "set repoAllowlist" (join "," .Values.repoAllowlist))
  "SLUICE_REPO_CONFIG" "/etc/sluice/repos.yaml" }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
spec:
  replicas: {{ .Values.server.replicas }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {{- $selector | nindent 6 }}
  template:
    metadata:
      labels: {{- $selector | nindent 8 }}
      annotations:
        # A server reads repos.yaml at its start.
        checksum/repos: {{ toJson .Values.repoConfig | sha256sum | quote }}
        prometheus.io/scrape: "true"
        prometheus.io/port: "9141"
    spec:
      {{- include "sluice.pod" . | nindent 6 }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- $selector | nindent 14 }}
      containers:
        - name: server
          {{- include "sluice.container" (dict "root" . "tag" "") | nindent 10 }}
          args: [sluice, server]
          envFrom:
            - secretRef: {name: {{ .Values.server.secret | quote }}}
          env: {{- include "sluice.env" (dict "own" $env "given" .Values.server.env) | trim | nindent 12 }}
          ports:
            - {name: http, containerPort: 4141}
            - {name: metrics, containerPort: 9141}
          # A migration may take a while.
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 300
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 5
          resources: {{ toJson .Values.server.resources }}
          volumeMounts:
            - {name: config, mountPath: /etc/sluice, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: config
          configMap: {name: {{ $name }}}
        - name: tmp
          emptyDir: {}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}
data:
  repos.yaml: {{ toYaml .Values.repoConfig | quote }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
spec:
  selector: {{- $selector | nindent 4 }}
  ports:
    - {name: http, port: 4141, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $name }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- $selector | nindent 6 }}
