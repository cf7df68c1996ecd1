"""Other servers of one ONNX model over the v2 protocol. Each module takes MODEL PORT WORKERS THREADS."""
