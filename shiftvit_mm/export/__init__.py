"""Write a trained model as a verified ONNX file, or as weights alone."""
