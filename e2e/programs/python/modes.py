"""Runs the function that its argument names."""

import multiprocessing
import os
import sqlite3
import sys
import threading
import time
import tracemalloc

KEPT = []


def store(database):
    database.execute("insert into orders values (?)", ("x" * 4000,))


def fill(database):
    store(database)
    return 0


def native():
    """SQLite allocates without the GIL, and calls back into Python."""
    inner, outer = sqlite3.connect(":memory:"), sqlite3.connect(":memory:")
    inner.execute("create table orders (text)")
    outer.create_function("fill", 0, lambda: fill(inner))
    for _ in range(500):
        outer.execute("select fill()").fetchall()


def in_child():
    KEPT.append(bytearray(1_000_000))


def children():
    for method in ["fork", "spawn"]:
        child = multiprocessing.get_context(method).Process(target=in_child)
        child.start()
        child.join()


def subinterpreter():
    import _testcapi

    _testcapi.run_in_subinterp("def in_subinterpreter():\n    return bytearray(2_000_000)\nin_subinterpreter()")


def query_for_ever():
    database = sqlite3.connect(":memory:")
    rows = "with recursive n(i) as (select 1 union all select i + 1 from n)"
    database.execute(f"{rows} select max(length(hex(zeroblob(2000 + i % 2)))) from n").fetchall()


def daemons():
    """They allocate without the GIL while the interpreter frees their frames."""
    for _ in range(3):
        threading.Thread(target=query_for_ever, daemon=True).start()
    time.sleep(0.05)


class Session:
    def __init__(self):
        self.history = "x" * 400 + str(id(self))


def objects():
    KEPT.extend(Session() for _ in range(10_000))
    sys.stdout.flush()
    os._exit(0)


def spin():
    end = time.process_time() + 0.3
    while time.process_time() < end:
        sum(range(1000))


def nap():
    time.sleep(0.2)


def timed():
    spin()
    nap()
    in_child()
    print(os.getpid())


def remember():
    KEPT.extend(f"{number:0151}" for number in range(1000))
    KEPT.append(bytearray(100_000))


def service():
    print("ready 0", flush=True)
    for number, line in enumerate(sys.stdin, 1):
        if line == "quit\n":
            return
        if line == "untrace\n":
            tracemalloc.stop()
        remember()
        exec("pass")
        print(f"ready {number}", flush=True)


if __name__ == "__main__":
    globals()[sys.argv[1]]()
