"""A Django project of one model, on the database that the variable DATABASE names."""
