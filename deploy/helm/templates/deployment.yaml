{{- $postgres := .Values.store.existingSecret }}
{{- if and (include "tensord.replicated" .) (not $postgres) }}
{{- fail "replicas share their state through PostgreSQL: set store.existingSecret, or keep to one replica" }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "tensord.metadata" . | nindent 2 }}
spec:
  {{- if not .Values.autoscaling.enabled }}
  replicas: {{ .Values.replicas }}
  {{- end }}
  strategy:
    {{- if $postgres }}
    rollingUpdate: {maxUnavailable: 0}
    {{- else }}
    type: Recreate
    {{- end }}
  selector:
    matchLabels: {{- include "tensord.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "tensord.selector" . | nindent 8 }}
      annotations: {{ toJson .Values.podAnnotations }}
    spec:
      automountServiceAccountToken: false
      # Service links would set variables that start with TENSORD_.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 40
      imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "tensord.selector" . | nindent 14 }}
      securityContext:
        runAsNonRoot: true
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: tensord
          image: {{ printf "%s:%v" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
          args:
            - serve
            - /models
            - --keys=/keys/keys
            - --log-format=json
            # Endpoints take a moment to drop a pod that is stopping.
            - --drain-delay=5s
            {{- if .Values.access.allowAnonymous }}
            - --allow-anonymous
            {{- end }}
            {{- range .Values.args }}
            - {{ quote . }}
            {{- end }}
          {{- if $postgres }}
          env:
            - name: TENSORD_STORE
              valueFrom:
                secretKeyRef: {name: {{ quote $postgres }}, key: url}
          {{- end }}
          ports:
            - {name: http, containerPort: 8000}
          startupProbe:
            httpGet: {path: /v2/health/ready, port: http}
            periodSeconds: 1
            failureThreshold: 600
          readinessProbe:
            httpGet: {path: /v2/health/ready, port: http}
            periodSeconds: 2
          livenessProbe:
            httpGet: {path: /v2/health/live, port: http}
            timeoutSeconds: 5
          resources: {{ toJson .Values.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            readOnlyRootFilesystem: true
          volumeMounts:
            - {name: keys, mountPath: /keys, readOnly: true}
            {{- if .Values.models }}
            - {name: models, mountPath: /models, readOnly: true}
            {{- end }}
            {{- if not $postgres }}
            - {name: data, mountPath: /data}
            {{- end }}
      volumes:
        - name: keys
          secret: {secretName: {{ .Values.access.existingSecret | default (include "tensord.name" .) | quote }}}
        {{- with .Values.models }}
        - name: models
          {{- toYaml . | nindent 10 }}
        {{- end }}
        {{- if not $postgres }}
        - name: data
          persistentVolumeClaim: {claimName: {{ include "tensord.name" . }}}
        {{- end }}
