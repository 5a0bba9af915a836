{{- define "sluice.selector" -}}
app.kubernetes.io/name: sluice
app.kubernetes.io/instance: {{ .root.Release.Name }}
app.kubernetes.io/component: {{ .component }}
{{- end }}

{{- define "sluice.pod" -}}
enableServiceLinks: false
automountServiceAccountToken: false
imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
securityContext:
  runAsNonRoot: true
  runAsUser: 100
  runAsGroup: 1000
  fsGroup: 1000
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
{{- end }}

{{- define "sluice.container" -}}
image: "{{ required "set image.repository" .root.Values.image.repository }}:{{ .tag | default .root.Values.image.tag | default .root.Chart.AppVersion }}"
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{- /* The chart's own variables, unless `given` has them. */ -}}
{{- define "sluice.env" -}}
{{- range $name, $value := mergeOverwrite (dict "SLUICE_LOG_FORMAT" "json") .own .given }}
- name: {{ $name }}
  value: {{ $value | quote }}
{{- end }}
{{- end }}
