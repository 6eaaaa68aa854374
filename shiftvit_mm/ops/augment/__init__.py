"""Image augmentation on whole batches, in which the host never waits for the device."""
