"""The job of `teach`, which `entailed run teach` repeats over seeds, sheets and settings."""
