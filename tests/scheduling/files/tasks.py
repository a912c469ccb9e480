"""Celery tasks for job files and periodic tasks to name."""

from pathlib import Path

from celery import shared_task


@shared_task(name="shop.invoice")
def invoice(customer=None, *, currency="EUR"):
    return customer, currency


@shared_task(name="shop.render", time_limit=90)
def render():
    return None


@shared_task(name="shop.note", bind=True)
def note(self, file):
    with Path(file).open("a") as notes:
        notes.write("fired\n")
