import asyncio
import contextvars
import gc
import inspect
import pickle
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy
import pytest
import tenzr_profiler as tp

TRACE, CALLER = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"


def test_pushes_count_levels_and_nest_with_blocks(capture):
    assert tp.range_push("a") == 0
    with tp.annotate("b"):
        assert tp.range_push("c") == 1
        tp.mark("d")
        assert tp.range_pop() == 1
    tp.mark("e")
    assert [tp.range_pop(), tp.range_pop()] == [0, -1]
    assert capture.paths() == ["a", "a/b", "a/b/c", "a/b/c/d", "a/e"]


def test_ranges_may_end_out_of_order(capture):
    with tp.annotate("block"):
        tp.range_push("pushed")
    tp.mark("inside")
    assert tp.range_pop() == 0
    tp.mark("outside")
    assert capture.paths() == ["block", "block/pushed", "block/pushed/inside", "outside"]


def test_a_deep_chain_of_pushes_is_freed_without_overflowing_the_stack(capture):
    tp.pause()
    context = contextvars.Context()
    assert [context.run(tp.range_push, "") for _ in range(50_000)][-1] == 49_999
    del context


def test_any_thread_stops_a_started_range_once(capture):
    with tp.annotate("request"):
        started = tp.range_start("upload")
        tp.mark("beside")
    with ThreadPoolExecutor() as pool:
        assert pool.submit(tp.range_stop, started).result() is True
    assert tp.range_stop(started) is False
    assert capture.paths() == ["request", "request/beside", "request/upload"]


def test_a_pause_leaves_out_what_begins_in_it(capture):
    with tp.annotate("open"):
        tp.pause()
        with tp.annotate("hidden"):
            tp.record_stream_kernel("hidden", 0, 1)
            tp.resume()
            tp.mark("resumed")
    tp.pause(tp.thread_id())
    tp.mark("hidden")
    with ThreadPoolExecutor() as pool:
        pool.submit(tp.mark, "other thread")
    assert capture.paths() == ["open", "open/resumed", "other thread"]


def test_threads_have_their_ids_and_names(capture):
    def work(name):
        if name:
            tp.name_thread(name)
        tp.mark("here")
        ids.append((tp.thread_id(), threading.get_native_id()))

    ids = []
    for name in (None, "renamed"):
        thread = threading.Thread(target=work, args=(name,), name="loader")
        thread.start()
        thread.join()
    names = {
        it["tid"]: it["args"]["name"] for it in capture.events() if it["name"] == "thread_name"
    }
    assert [names[ours] for ours, native in ids if ours == native] == ["loader", "renamed"]


def test_any_string_is_a_name(capture):
    with tp.annotate('"µ\n\udcff'):
        pass
    assert capture.paths()[0].startswith('"µ\n\ufffd')


def test_a_traceparent_overrides_the_callers_range(capture):
    header = f"00-{TRACE}-{CALLER}-01"

    @tp.annotate("handler", traceparent=header)
    def handler():
        return tp.current_traceparent()

    with tp.annotate("server"):
        outgoing = handler()
        with tp.annotate("no header", traceparent=None):
            pass
    ids = capture.named("handler")["args"]
    assert (ids["trace_id"], ids["parent_span_id"]) == (TRACE, CALLER)
    assert outgoing == f"00-{TRACE}-{ids['span_id']}-01"
    assert capture.paths() == ["?/handler", "server", "server/no header"]


def test_an_unsampled_caller_is_obeyed_and_passed_on(capture):
    with tp.annotate("request", traceparent=f"00-{TRACE}-{CALLER}-00"), tp.annotate("inner"):
        tp.mark("deep")
        _, trace, _, flags = tp.current_traceparent().split("-")
    assert (trace, flags, capture.paths()) == (TRACE, "00", [])


def test_threads_that_share_a_decorator_keep_their_own_ranges(capture):
    barrier = threading.Barrier(4)

    @tp.annotate("shared")
    def shared(name):
        barrier.wait()
        tp.mark(name)
        barrier.wait()

    def work(name):
        with tp.annotate(name):
            shared(name)

    with tp.annotate("main"), ThreadPoolExecutor(4) as pool:
        list(pool.map(work, "abcd"))
    expected = [path for it in "abcd" for path in (it, f"{it}/shared", f"{it}/shared/{it}")]
    assert capture.paths() == [*expected, "main"]


def test_interleaved_tasks_keep_their_own_ranges(capture):
    @tp.annotate("task")
    async def task(name):
        await asyncio.sleep(0)
        assert tp.range_push(name) == 0
        await asyncio.sleep(0)
        await asyncio.to_thread(tp.record_stream_kernel, f"{name}!", 0, 1)
        assert tp.range_pop() == 0

    async def main():
        with tp.annotate("main"):
            tasks = [asyncio.create_task(task(it)) for it in "ab"]
        # The tasks begin after the range that created them has ended.
        tp.mark("outside")
        await asyncio.gather(*tasks)

    assert inspect.iscoroutinefunction(task)
    asyncio.run(main())
    inner = ["", "", "/a", "/a/a!", "/b", "/b/b!"]
    assert capture.paths() == ["main", *(f"main/task{it}" for it in inner), "outside"]


def test_a_cancelled_task_ends_its_range(capture):
    async def main():
        task = asyncio.create_task(tp.annotate("waiting")(asyncio.Event().wait)())
        await asyncio.sleep(0)
        task.cancel()
        await task

    with pytest.raises(asyncio.CancelledError):
        asyncio.run(main())
    assert capture.paths() == ["waiting"]


def test_an_abandoned_coroutine_ends_its_own_range_and_no_other(capture):
    @tp.annotate("call")
    async def call(name):
        tp.mark(name)
        await asyncio.sleep(0)

    first, second, context = call("first"), call("second"), contextvars.Context()
    contextvars.Context().run(first.send, None)
    context.run(second.send, None)
    first.close()
    assert capture.paths() == ["?/second", "call", "call/first"]
    context.run(second.close)


class Model:
    @tp.annotate()
    def descend(self, depth):
        """Recurses."""
        return self.descend(depth - 1) if depth else "bottom"

    @tp.annotate("make")
    @classmethod
    def make(cls):
        return cls()


def test_a_decorated_function_keeps_its_signature_and_lends_its_name(capture):
    assert Model.make().descend(1) == "bottom"
    assert Model.descend.__doc__ == "Recurses."
    assert str(inspect.signature(Model.descend)) == "(self, depth)"
    assert capture.paths() == ["Model.descend", "Model.descend/Model.descend", "make"]


def test_annotate_can_be_pickled_even_while_it_is_open(capture):
    scope = tp.annotate("sent", traceparent=f"00-{'1' * 32}-{'2' * 16}-01", attributes={"n": 1})
    with scope:
        copy = pickle.loads(pickle.dumps(scope))
    tp.reset()
    with copy:
        pass
    assert capture.named("sent")["args"]["parent_span_id"] == "2" * 16
    assert capture.named("sent")["args"]["n"] == 1


def test_misuse_of_annotate_is_a_type_error():
    with pytest.raises(TypeError, match="needs a name"), tp.annotate():
        pass
    with pytest.raises(TypeError, match="decorates functions"):
        tp.annotate()(Model)
    with pytest.raises(TypeError, match="parentheses"):
        tp.annotate(Model.descend)
    with pytest.raises(TypeError, match="name=5: expected a str"):
        tp.annotate(5)


def test_a_generators_range_does_not_take_in_its_consumer(capture):
    @tp.annotate("batches")
    def batches():
        with tp.annotate("file"):
            try:
                tp.mark((yield 1))
                yield 2
            except KeyError:
                tp.mark("caught")
        return "done"

    each = batches()
    assert next(each) == 1
    with tp.annotate("consumer"):
        assert each.send("sent") == 2
        with pytest.raises(StopIteration, match="done"):
            each.throw(KeyError())
        tp.mark("after")
    inside = ["batches", "batches/file", "batches/file/caught", "batches/file/sent"]
    assert capture.paths() == [*inside, "consumer", "consumer/after"]


def test_a_closed_generator_leaves_no_range_current(capture):
    def batches():
        with tp.annotate("file"):
            yield

    for function in (batches, tp.annotate("batches")(batches)):
        with tp.annotate("consumer"):
            for _ in function():
                break
            tp.mark("after")
    paths = ["", "", "/after", "/after", "/batches", "/batches/file", "/file"]
    assert capture.paths() == [f"consumer{it}" for it in paths]


def test_a_decorated_generator_keeps_nothing_alive():
    alive = weakref.WeakSet()

    def tensor():
        alive.add(made := Model())
        return made

    @tp.annotate()
    def batches(weights):
        yield tensor()
        yield weights

    @tp.annotate()
    async def tokens(weights):
        yield tensor()
        yield weights

    async def main():
        each = tokens(tensor())
        await each.__anext__()
        assert len(alive) == 1
        await each.aclose()
        assert len(alive) == 0

    gc.disable()
    try:
        each = batches(tensor())
        next(each)
        assert len(alive) == 1
        each.close()
        assert len(alive) == 0
        asyncio.run(main())
    finally:
        gc.enable()


@pytest.mark.parametrize("ending", ["exhausted", "dropped", "left to the loop"])
def test_an_async_generators_range_ends_with_it(capture, caplog, ending):
    @tp.annotate("tokens")
    async def tokens():
        try:
            yield 1
        finally:
            await asyncio.sleep(0)
            tp.mark("closed")

    async def main():
        each = tokens()
        async for _ in each:
            tp.mark("consumer")
            if ending != "exhausted":
                break
        if ending == "dropped":
            del each
            for _ in range(5):
                await asyncio.sleep(0)
        else:
            return each

    asyncio.run(main())
    assert capture.paths() == ["consumer", "tokens", "tokens/closed"]
    assert caplog.records == []


def test_ranges_take_attributes_with_their_types(capture):
    numbers = {"batch": 8, "rate": 0.5, "warm": True, "name": "x", "absent": None}
    numbers |= {"shape": (2, 3), "rows": numpy.int64(4), "loss": numpy.float32(0.25)}

    @tp.annotate("decorated", attributes=numbers)
    def decorated():
        tp.set_attribute("batch", 9)

    decorated()
    tp.range_push("pushed", attributes={"level": 0})
    tp.range_pop()
    tp.range_stop(tp.range_start("started", attributes={"bytes": 1 << 40}))
    tp.set_attribute("outside", "any range")
    got = capture.named("decorated")["args"]
    expected = [9, 0.5, True, "x", None, "(2, 3)", 4, 0.25]
    assert [repr(got.get(key)) for key in numbers] == [repr(it) for it in expected]
    assert capture.named("pushed")["args"]["level"] == 0
    assert capture.named("started")["args"]["bytes"] == 1 << 40
    with pytest.raises(TypeError, match="key 5 is not a str"):
        tp.annotate("bad", attributes={5: 1})
    with pytest.raises(TypeError, match="expected a dict"):
        tp.range_push("bad", attributes=[])


def test_pushes_that_are_never_popped_stop_piling_up(capture):
    tp.pause()
    context = contextvars.Context()
    assert [context.run(tp.range_push, "") for _ in range(70_000)][-1] == 69_999
    assert len(list(iter(lambda: context.run(tp.range_pop), -1))) == 65_537
