from gateway import _released

_released.install()
