{{- if .Values.ingress.enabled }}
{{- $host := required "set ingress.host" .Values.ingress.host }}
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {{- include "tensord.metadata" . | nindent 2 }}
  annotations: {{ toJson .Values.ingress.annotations }}
spec:
  ingressClassName: {{ quote .Values.ingress.className }}
  {{- with .Values.ingress.tlsSecret }}
  tls:
    - {secretName: {{ quote . }}, hosts: [{{ quote $host }}]}
  {{- end }}
  rules:
    - host: {{ quote $host }}
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service: {name: {{ include "tensord.name" . }}, port: {name: http}}
{{- end }}
