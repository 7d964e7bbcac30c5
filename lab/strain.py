import subprocess
from collections.abc import Iterator
from contextlib import contextmanager

from lab.processes import wait_for
from lab.programs import redis_program
from lab.servers import Server


@contextmanager
def saturated(server: Server) -> Iterator[None]:
    """Keep the server's main thread busy with short reads that cost it more than they cost the client."""
    busy_loop = "for i = 1, 20 do redis.call('EXISTS', 'absent') end"
    command = [str(redis_program("redis-benchmark")), "-p", str(server.port), "-c", "8", "-P", "4", "-n", "2000000000"]
    with subprocess.Popen([*command, "-q", "EVAL", busy_loop, "0"], stdout=subprocess.DEVNULL) as load:
        try:
            wait_for(lambda: "cmdstat_eval" in server.client.info("commandstats"), what="the load to start")
            yield
        finally:
            load.kill()
