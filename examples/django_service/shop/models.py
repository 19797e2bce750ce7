from django.db import models


class Bill(models.Model):
    customer = models.TextField()
    cents = models.PositiveIntegerField()
