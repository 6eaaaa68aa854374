"""The layouts on disk. Each task's module has `find(root)` and `read(source)`."""
