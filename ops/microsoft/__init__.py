"""The ops that onnxruntime's optimizer writes. Importing this package registers every module in it."""

import pkgutil
from importlib import import_module

for _module in pkgutil.iter_modules(__path__):
    import_module(f"{__name__}.{_module.name}")
