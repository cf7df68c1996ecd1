{{- if include "tensord.replicated" . }}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "tensord.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "tensord.selector" . | nindent 6 }}
{{- end }}
