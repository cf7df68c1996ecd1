image:
  repository: tensord # one that you have built and pushed
  tag: "" # by default, the chart's appVersion
  pullSecrets: []

# A volume source for the models folder, such as {persistentVolumeClaim: {claimName: models}}.
# Without one, the server has only the models that are uploaded to it.
models: {}

# More options of `tensord serve`.
args: []

access:
  # A Secret whose entry `keys` is a key file. Changes to it take effect with no restart.
  # Without one, the chart makes a Secret with one administrator's key.
  existingSecret: ""
  allowAnonymous: false

store:
  # A Secret whose entry `url` is postgresql://... It is needed for more than one replica.
  existingSecret: ""
  # Without one, a single replica keeps SQLite on a volume, which outlives the release.
  size: 10Gi
  storageClass: ""

replicas: 1
autoscaling:
  enabled: false
  minReplicas: 2
  maxReplicas: 10
  cpuUtilization: 70

# tensord sizes its threads and its memory budgets by the limits.
resources:
  requests: {cpu: "1", memory: 512Mi}
  limits: {cpu: "2", memory: 2Gi}

ingress:
  enabled: false
  className: haproxy
  host: ""
  tlsSecret: ""
  # Requests for one scope go to one replica, and those with no scope take turns.
  annotations:
    haproxy.org/load-balance: hdr(X-Scope)

podAnnotations: {}
nodeSelector: {}
tolerations: []
