"""Seeded ONNX graphs that nobody would export: `graph` grows one, out of the steps in `ops` and `patterns`."""
