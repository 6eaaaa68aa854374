"""Use a trained model: the predictor, its typed results, their drawings and their files."""
