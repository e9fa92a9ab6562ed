"""Random programs, completion orders, crashes and edits."""

import asyncio
import random
from collections import Counter
from itertools import count

from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.project import source
from weft_engine import Config, Engine, MemoryStore, MockProvider, StepError

INTERPRETER = """
    async def run(ctx, node, trace):
        kind, *rest = node
        if kind in ("keyed", "keyless", "twin"):
            prompt = "twin" if kind == "twin" else f"{kind} {rest[0]}"
            trace.append(await ask(ctx, prompt, key=prompt if kind == "keyed" else None, on_error="none"))
        elif kind == "value":
            trace.append(await ctx.random())
        else:
            await combine(ctx, kind, [lambda n=n: run(ctx, n, trace) for n in rest[0]], trace)

    async def combine(ctx, kind, lanes, trace):
        if kind == "sequence":
            for lane in lanes:
                await lane()
        elif kind == "gather":
            await asyncio.gather(*(lane() for lane in lanes))
        elif kind == "group":
            async with asyncio.TaskGroup() as group:
                for lane in lanes:
                    group.create_task(lane())
        elif kind == "limited":
            ctx.all(await ctx.parallel(lanes, concurrency=2))
        elif kind == "pipeline":
            ctx.all(await ctx.pipeline(range(len(lanes))).step(lambda i: lanes[i]()).map(trace.append).run())
        elif kind == "semaphore":
            gate = asyncio.Semaphore(2)

            async def guarded(lane):
                async with gate:
                    await lane()

            await asyncio.gather(*map(guarded, lanes))
        elif kind == "completed":
            for finished in asyncio.as_completed([lane() for lane in lanes]):
                await finished
                trace.append("next")
        else:
            tasks = [asyncio.create_task(lane()) for lane in lanes]
            done, losers = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            trace.append([tasks.index(task) for task in done])
            for task in losers:
                task.cancel()
"""
COMBINATORS = ["sequence", "gather", "group", "limited", "pipeline", "semaphore", "completed"]


def programs(leaves, combinators):
    def number(node, numbers):
        kind, *rest = node
        return [kind, [number(child, numbers) for child in rest[0]]] if rest else [kind, next(numbers)]

    shapes = st.recursive(
        st.tuples(st.sampled_from(leaves)),
        lambda inner: st.tuples(st.sampled_from(combinators), st.lists(inner, min_size=2, max_size=4)),
        max_leaves=14,
    )
    return st.lists(shapes, min_size=2, max_size=3).map(lambda nodes: number(("gather", nodes), count()))


def code(program):
    return source(f"trace = []\nawait run(ctx, {program!r}, trace)\nreturn trace", before=INTERPRETER)


class World:
    """Agents that finish in a seeded order, sometimes fail, and never say the same thing twice."""

    def __init__(self, root, seed):
        self.chance, self.calls = random.Random(seed), []
        config = Config(provider="mock", concurrency=self.chance.choice([2, 16]))
        self.engine = Engine(
            root, store=MemoryStore(), providers={"mock": MockProvider().on("*", self.answer)}, config=config
        )

    async def answer(self, request):
        self.calls.append(request.prompt)
        said = f"{request.prompt}#{len(self.calls)}"
        for _ in range(self.chance.randrange(30)):
            await asyncio.sleep(0)
        if self.chance.random() < 0.1:
            raise StepError("scripted failure")
        return said


ANY_PROGRAM = programs(["keyed", "keyless", "twin", "value"], [*COMBINATORS, "race", "race"])


@settings(max_examples=15)
@given(ANY_PROGRAM, st.integers(0, 10**6), st.floats(0, 1))
def test_replay_takes_the_same_path_and_makes_no_call_also_after_a_crash(tmp_path, program, seed, crash):
    async def scenario():
        world = World(tmp_path, seed)
        first = await world.engine.run(source=code(program))
        assert first.status == "complete"
        storage = world.engine.store.open(first.run_id)
        lines = list(storage.lines(0))
        for _ in range(2):
            paid = len(world.calls)
            for _ in range(5):
                assert (await world.engine.resume(first.run_id)).output == first.output
            assert len(world.calls) == paid

            kept = b"".join(lines[: 1 + int(crash * (len(lines) - 1))])
            storage.truncate(len(kept))
            recorded = [item for item in first.output if isinstance(item, str) and f'"{item}"'.encode() in kept]
            first, earlier = await world.engine.resume(first.run_id), first
            assert [item for item in first.output if item in recorded] == recorded, earlier.output

    asyncio.run(scenario())


def edited(node, chance, fresh):
    """The program with lanes shuffled, dropped and added, and with other ways of combining them."""
    kind, rest = node
    if kind not in COMBINATORS:
        return [kind, next(fresh)] if chance.random() < 0.15 else node
    children = [edited(child, chance, fresh) for child in rest if chance.random() < 0.85]
    children.append(["keyed", next(fresh)])
    return [chance.choice(COMBINATORS), chance.sample(children, len(children))]


def prompts(node):
    return [p for child in node[1] for p in prompts(child)] if node[0] in COMBINATORS else [f"{node[0]} {node[1]}"]


@settings(max_examples=15)
@given(programs(["keyed", "keyless"], COMBINATORS), st.integers(0, 10**6))
def test_after_an_edit_only_what_is_new_is_paid_for(tmp_path, program, seed):
    async def scenario():
        world, fresh = World(tmp_path, seed), count(1000)
        run_id = (await world.engine.run(source=code(program))).run_id
        version = program
        for _ in range(3):
            version, paid = edited(version, world.chance, fresh), list(world.calls)
            preview = await world.engine.dry_run(run_id, source=code(version))
            result = await world.engine.resume(run_id, source=code(version))
            assert Counter(world.calls[len(paid) :]) == Counter(set(prompts(version)) - set(paid))
            assert not set(preview.reused) & set(world.calls[len(paid) :])
            assert (await world.engine.resume(run_id)).output == result.output

    asyncio.run(scenario())
