"""The fast path on the CPU. It caches nothing, so it can never compute with stale weights."""
