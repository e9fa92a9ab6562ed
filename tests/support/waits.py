"""Bounded waits for things that other processes do."""

import asyncio
import time

import psutil


def until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still false after {seconds}s"
        time.sleep(0.01)
    return value


async def eventually(condition, seconds=30):
    """As `until`, while an engine in this process keeps running."""
    return await asyncio.to_thread(until, condition, seconds)


def alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
