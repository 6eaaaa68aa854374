from hypothesis import HealthCheck, settings

import shiftvit_mm  # noqa: F401  (must come before any task library)

settings.register_profile(
    "quick",
    derandomize=True,
    deadline=None,
    max_examples=25,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")
