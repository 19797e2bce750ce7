from django.db import models


class Event(models.Model):
    arrival = models.BigAutoField(primary_key=True)
    id = models.BigIntegerField()
    part = models.BigIntegerField(null=True)
    big = models.BigIntegerField(null=True)
    ratio = models.FloatField(null=True)
    note = models.TextField(null=True)

    class Meta:
        db_table = "events"
