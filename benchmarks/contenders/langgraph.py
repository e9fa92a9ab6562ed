"""LangGraph's graph API on SQLite, with `durability="sync"`."""

import asyncio
import operator
import sqlite3
from contextlib import asynccontextmanager
from types import SimpleNamespace
from typing import Annotated, TypedDict

from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import END, START, StateGraph
from langgraph.types import Command, Send, interrupt

from benchmarks import work
from benchmarks.contenders import at_gate

ANSWER_FINISHES = True  # nothing waits in LangGraph: whoever answers runs the rest


class State(TypedDict):
    shape: str
    steps: int
    i: int
    total: Annotated[int, operator.add]


@asynccontextmanager
async def engine():
    saver = SqliteSaver(sqlite3.connect("state.db", check_same_thread=False))
    saver.setup()
    graph = StateGraph(State)
    graph.add_node("step", lambda s: {"total": work.step(s["i"]), "i": s["i"] + 1})
    graph.add_node("leaf", lambda i: {"total": work.step(i)})
    graph.add_node("gate", lambda s: {"shape": interrupt("Go on")})
    graph.add_conditional_edges(
        START, lambda s: [Send("leaf", i) for i in range(s["steps"])] if s["shape"] == "fan-out" else "step"
    )
    graph.add_conditional_edges(
        "step", lambda s: "step" if s["i"] < s["steps"] else "gate" if s["shape"] == "gated" else END
    )
    app = graph.compile(checkpointer=saver)

    def invoke(name, value):
        return app.invoke(value, {"configurable": {"thread_id": name}, "recursion_limit": 10**6}, durability="sync")

    async def run(name, shape, steps):
        state = invoke(name, {"shape": shape, "steps": steps, "i": 0})
        if shape == "gated":
            at_gate()
            await asyncio.Event().wait()
        return state["total"]

    async def finish(name):
        return invoke(name, Command(resume="yes"))["total"]

    yield SimpleNamespace(run=run, finish=finish)


@asynccontextmanager
async def sender():
    async with engine() as graph:
        yield graph.finish
