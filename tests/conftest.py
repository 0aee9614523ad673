import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=200)
settings.load_profile("seeded")
