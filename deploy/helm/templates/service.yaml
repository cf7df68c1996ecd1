apiVersion: v1
kind: Service
metadata: {{- include "tensord.metadata" . | nindent 2 }}
spec:
  selector: {{- include "tensord.selector" . | nindent 4 }}
  ports:
    - {name: http, port: 8000, targetPort: http}
