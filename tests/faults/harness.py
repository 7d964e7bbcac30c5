"""A worker in a process of its own that halts at a chosen step, and an application that writes all the while.

A step is one batch sent to a server, whether it reads or writes, or one CONFIG SET.
"""

import errno
import multiprocessing
import os
import select
import signal
import socket
import threading
import traceback

import redis
from django.core.files.storage import FileSystemStorage
from django.db import connections

from keywatch.servers.connection import Connection

_forking = multiprocessing.get_context("fork")


def is_step(packed):
    return packed.startswith(b"*1\r\n$4\r\nTIME\r\n*") or b"CONFIG\r\n$3\r\nSET" in packed[:40]


class Worker:
    """It halts before it sends step number `step`, and again once the server has run it, until told what to do."""

    def __init__(self, desk, request, step):
        self.steps = _forking.RawValue("i", 0)
        self._pipe, theirs = _forking.Pipe()
        connections.close_all()
        self.pid = os.fork()
        if not self.pid:
            try:
                self._pipe = theirs
                self._halt_at(step)
                desk.work_until_idle(request)
                os._exit(0)
            except BaseException:
                traceback.print_exc()
                os._exit(1)
        theirs.close()

    def has_halted(self):
        """False if it ended instead."""
        try:
            return self._pipe.recv()
        except (EOFError, ConnectionError):
            return False

    def run_step(self):
        self._pipe.send("run")
        assert self.has_halted()

    def carry_on(self, how="as usual"):
        self._pipe.send(how)

    def signal(self, number):
        os.kill(self.pid, number)

    def wait(self):
        status, self.pid = os.waitpid(self.pid, 0)[1], 0
        assert os.waitstatus_to_exitcode(status) in (0, -signal.SIGKILL)

    def close(self):
        if self.pid:
            self.signal(signal.SIGKILL)
            self.wait()

    def _halt_at(self, step):
        send = Connection.send

        def halting_send(connection, packed):
            self.steps.value += is_step(packed)
            if not is_step(packed) or self.steps.value != step:
                return send(connection, packed)
            order = self._ask()
            if order == "with the disk full":
                FileSystemStorage._save = _no_space
            send(connection, packed)
            if order == "run":
                select.select([connection._socket], [], [], 30)
                if self._ask() == "without the reply":
                    connection._socket.shutdown(socket.SHUT_WR)
                    while connection._socket.recv(1 << 20):
                        pass
            return None

        Connection.send = halting_send

    def _ask(self):
        self._pipe.send(True)
        return self._pipe.recv()


def _no_space(storage, name, content):
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


class Application:
    """Writes outside the plan without a break, and to the plan's keys at each step. Hold `lock` to keep it still."""

    # Few enough that the key stays within what was approved.
    MOST_WRITES_TO_THE_PLAN = 60

    def __init__(self, group, write, worker):
        self.lock, self._stopped = threading.Lock(), threading.Event()
        self.outside, self.inside = [], []
        self._thread = threading.Thread(target=self._run, args=[group, write, worker.steps])
        self._thread.start()

    def stop(self):
        self._stopped.set()
        self._thread.join()

    def _run(self, group, write, steps):
        number, seen = 0, None
        while not self._stopped.wait(0.002):
            number += 1
            element = b"written %d" % number
            with self.lock:
                try:
                    group.client.rpush("outside:log", element)
                    self.outside.append(element)
                    if write and seen != steps.value and len(self.inside) < self.MOST_WRITES_TO_THE_PLAN:
                        seen = steps.value
                        write(group.client, element)
                        self.inside.append(element)
                except redis.OutOfMemoryError:
                    continue
