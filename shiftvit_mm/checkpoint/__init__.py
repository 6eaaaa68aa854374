"""The stored format, downloads, and loading weights into a model."""
