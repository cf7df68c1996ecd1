{{- define "tensord.name" -}}
{{ ternary .Release.Name (printf "%s-tensord" .Release.Name) (contains "tensord" .Release.Name) | trunc 63 | trimSuffix "-" }}
{{- end }}

{{- define "tensord.selector" -}}
app.kubernetes.io/name: tensord
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "tensord.metadata" -}}
name: {{ include "tensord.name" . }}
labels:
  {{- include "tensord.selector" . | nindent 2 }}
  app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
  app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "tensord.replicated" -}}
{{ if or .Values.autoscaling.enabled (gt (int .Values.replicas) 1) }}true{{ end }}
{{- end }}
