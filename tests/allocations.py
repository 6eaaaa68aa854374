"""A stand-in for a model, which a benchmark's process can import."""


class Allocations:
    def page_faults(self):
        import resource

        before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
        [bytearray(2**23) for _ in range(16)].clear()
        return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before
