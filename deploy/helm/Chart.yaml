apiVersion: v2
name: tensord
description: A model server for ONNX, TensorFlow and JSON graphs, with durable state for each client
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.25.0-0"
