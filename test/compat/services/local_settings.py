# A Go template. It takes the place of the machine's own settings for Horizon.
SECRET_KEY: str = "for this test alone"
ALLOWED_HOSTS: list[str] = ["127.0.0.1"]
OPENSTACK_KEYSTONE_URL: str = "{{.}}/identity/v3"
LOGGING: dict[str, object] = {
    "version": 1,
    "disable_existing_loggers": False,
    "handlers": {"console": {"class": "logging.StreamHandler"}},
    "root": {"handlers": ["console"], "level": "ERROR"},
}
