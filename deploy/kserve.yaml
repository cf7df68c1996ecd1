# Lets an InferenceService say `runtime: tensord`. Set the image to one that you have built and pushed.
apiVersion: serving.kserve.io/v1alpha1
kind: ServingRuntime
metadata:
  name: tensord
spec:
  protocolVersions: [v2, v1]
  supportedModelFormats:
    - {name: onnx, version: "1"}
    - {name: tensorflow, version: "1"}
    - {name: tensorflow, version: "2"}
  containers:
    - name: kserve-container
      image: tensord:0.1.0
      # KServe's gateway decides who gets in. Callers can run the model, and cannot change it.
      args: [serve, /mnt/models, "--name={{.Name}}", --port=8080, --allow-anonymous, --log-format=json]
      ports:
        - {containerPort: 8080, protocol: TCP}
      readinessProbe:
        httpGet: {path: /v2/health/ready, port: 8080}
      resources:
        requests: {cpu: "1", memory: 512Mi}
        limits: {cpu: "1", memory: 2Gi}
      securityContext:
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}
        readOnlyRootFilesystem: true
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      volumeMounts:
        - {name: data, mountPath: /data}
  volumes:
    - {name: data, emptyDir: {}}
