"""Starts, resumes and wakes runs in this process. `Engine` is its face as a library."""
