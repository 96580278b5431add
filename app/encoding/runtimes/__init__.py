"""Running a network on a CPU, on a GPU, or as an ONNX file."""
