"""Starts, resumes and wakes runs in this process. `engine.py` offers that as a library."""
