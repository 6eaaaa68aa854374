"""A run's losses and scores, for trackers and for the libraries' tools."""
