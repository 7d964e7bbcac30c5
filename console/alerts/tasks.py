from console.alerts import noticing, sending
from keywatch.celery import every


@every(5)
def look_for_news() -> None:
    noticing.request_look()


@every(3600)
def tidy_delivery_log() -> None:
    sending.forget_old()
