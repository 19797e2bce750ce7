import os
from urllib.parse import urlsplit

_url = urlsplit(os.environ["DATABASE"])
INSTALLED_APPS = ["integration_tests.django_project"]
DATABASES = {
    "default": {
        "ENGINE": f"django.db.backends.{'sqlite3' if _url.scheme == 'sqlite' else 'postgresql'}",
        "NAME": _url.path[1:],
        "USER": _url.username,
        "PASSWORD": _url.password,
        "HOST": _url.hostname,
        "PORT": _url.port,
    }
}
