"""Bills the orders of a topic with Django's ORM. In this folder:

export DJANGO_SETTINGS_MODULE=settings
python -m django migrate --run-syncdb
headrace run kafka://localhost:9092/orders consumer:bill --name billing --metastore django://default \
    --model consumer:Order --on-error dead_letter
"""

from dataclasses import dataclass

import django

import headrace

django.setup()  # Before any model is imported, in each process that runs a pipeline.
from shop.models import Bill  # noqa: E402


@dataclass
class Order:
    customer: str
    cents: int


def bill(batch: headrace.Batch[Order], connection) -> None:
    Bill.objects.bulk_create(Bill(customer=each.value.customer, cents=each.value.cents) for each in batch)
