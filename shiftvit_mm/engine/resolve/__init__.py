"""Turn a config, flags, data and a machine into one frozen record of a run."""
