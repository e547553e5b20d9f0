"""Does reweighting beat deleting duplicates? docs/reweighting.md has the method and the result."""

import os

os.environ.update(HF_HUB_DISABLE_TELEMETRY="1", HF_DATASETS_DISABLE_PROGRESS_BARS="1")
