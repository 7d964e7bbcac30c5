from keywatch.celery import app, every
from keywatch.jobs import queue, worker


@app.task(name=queue.DOORBELL_TASK)
def doorbell(queue_name: str) -> None:
    worker.run_next(queue_name)


@every(2)
def sweep() -> None:
    queue.sweep()
