"""`--plugin FILE.py`: run a user's file, so that the classes it defines can be named by kind."""

import hashlib
import inspect
import sys
from pathlib import Path
from types import ModuleType

from bidsim.protocol.errors import InputError


def load_plugin(path: Path) -> None:
    """Run the file as a module whose classes cloudpickle sends to workers by value."""
    import cloudpickle

    if not path.is_file():
        raise InputError(f"{path}: no such plug-in file; give the path of a Python file")
    location = path.absolute()
    try:
        code = compile(path.read_bytes(), str(location), "exec")
    except (SyntaxError, ValueError) as error:
        raise InputError(f"{path}: this is not valid Python: {error}") from None
    # A name of its own, since the file's could be that of another module.
    module = ModuleType(f"bidsim_plugin_{hashlib.sha256(bytes(location)).hexdigest()[:8]}")
    module.__file__, sys.modules[module.__name__] = str(location), module
    if str(location.parent) not in sys.path:
        sys.path.append(str(location.parent))  # it may import its neighbours, as a script can
    exec(code, vars(module))
    cloudpickle.register_pickle_by_value(module)

    for cls in vars(module).values():
        if isinstance(cls, type) and cls.__module__ == module.__name__ and hasattr(cls, "kinds"):
            # A worker has no such module to look postponed annotations up in.
            cls.__annotations__ = inspect.get_annotations(cls, eval_str=True)
            _check_kind(cls, path)


def _check_kind(cls: type, path: Path) -> None:
    from bidsim.protocol.plugin import Plugin, is_built_in
    from bidsim.scenarios.sections import FAMILIES, kinds

    for key, families in FAMILIES.items():
        if issubclass(cls, Plugin) and issubclass(cls, families):
            rival = kinds(key).get(cls.kind, cls)
            if is_built_in(rival):
                raise InputError(
                    f"{path}: {cls.__name__} has the kind {cls.kind!r}, which is built in; "
                    "give the class a `kind` of its own"
                )
