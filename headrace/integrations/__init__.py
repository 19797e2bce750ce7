"""The user's own libraries: SQLAlchemy, Django and models. Each is imported only when it is used."""
