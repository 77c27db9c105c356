from email_connector import _released

_released.install()
