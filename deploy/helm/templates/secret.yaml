{{- if not .Values.access.existingSecret }}
{{- $present := lookup "v1" "Secret" .Release.Namespace (include "tensord.name" .) }}
apiVersion: v1
kind: Secret
metadata: {{- include "tensord.metadata" . | nindent 2 }}
data:
  # An upgrade keeps the keys that are there.
  keys: {{ dig "data" "keys" (printf "%s default admin\n" (randAlphaNum 40) | b64enc) $present }}
{{- end }}
