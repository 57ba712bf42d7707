"""Files: the model archive, its migrations, atomic writes and ONNX graphs."""
