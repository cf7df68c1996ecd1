{{- if not .Values.store.existingSecret }}
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {{- include "tensord.metadata" . | nindent 2 }}
  annotations:
    helm.sh/resource-policy: keep
spec:
  accessModes: [ReadWriteOnce]
  {{- with .Values.store.storageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests: {storage: {{ quote .Values.store.size }}}
{{- end }}
