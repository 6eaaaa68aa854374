"""Training and scoring on top of mmengine's runner."""
