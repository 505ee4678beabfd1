"""The base of all that a scenario names by `kind`: bidders, mechanisms, value models."""

import copy
import importlib
import inspect
import itertools
import pkgutil
import re
import weakref
from collections.abc import Iterator, Mapping, MutableMapping, MutableSequence, MutableSet, Sequence
from typing import Annotated, Any, ClassVar, Self, TypeVar, dataclass_transform, get_origin
from typing import get_type_hints as type_hints

import numpy as np
import pydantic
from numpy.typing import NDArray

from bidsim.compiler import Inlined, memoised
from bidsim.protocol.errors import InputError, unknown

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]

NonNegative = Annotated[float, pydantic.Field(ge=0, allow_inf_nan=False)]
Positive = Annotated[float, pydantic.Field(gt=0, allow_inf_nan=False)]
Share = Annotated[float, pydantic.Field(ge=0, le=1)]
Count = Annotated[int, pydantic.Field(gt=0)]
Budget = Annotated[float, pydantic.Field(ge=0)]  # infinity means unlimited

IMMUTABLE = {type(None), bool, int, float, str}
_registrations = itertools.count()
# Users' classes, and in which order they came.
_registered: weakref.WeakKeyDictionary[type, int] = weakref.WeakKeyDictionary()


@dataclass_transform(kw_only_default=True, eq_default=False)
class Plugin(Inlined):
    """A class whose annotated attributes are its parameters, validated on construction.

    Defining a subclass is all it takes to register it. Its `kind` is its name in snake case unless
    it sets one; a base class that scenarios should not name sets `kind = ""`.
    """

    kind: ClassVar[str]
    positional: ClassVar[tuple[str, ...]] = ()  # parameters that may be given without their name
    # The parameters that are amounts of money.
    money: ClassVar[tuple[str, ...]] = ("reserve", "boosts", "max_value", "max_bid")
    constant_flags: ClassVar[tuple[str, ...]] = ()  # booleans that `start` sets and no rule changes
    compiled: ClassVar[bool] = True  # False runs its rules as plain Python, as for a debugger
    traits: ClassVar[tuple[str, ...]] = ()  # facts about it, such as those that a theorem needs

    def __init_subclass__(cls) -> None:
        if "kind" not in vars(cls):
            words = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", cls.__name__)
            cls.kind = words.lower()
        cls.register()

    @classmethod
    def register(cls) -> None:
        """Make its `kind` name this class, and not another of the user's with the same one."""
        if not is_built_in(cls):
            _registered[cls] = next(_registrations)

    def __init__(self, *args: Any, **parameters: Any) -> None:
        cls = type(self)
        named = dict(zip(cls.positional, args, strict=False))
        if len(args) > len(named) or named.keys() & parameters.keys():
            raise InputError(f"{cls.__name__}: give parameters once each, and by name")
        try:
            vars(self).update(vars(schema(cls).model_validate(named | parameters)))
            for name, value in (named | parameters).items():
                if isinstance(value, bool) and not isinstance(getattr(self, name), bool):
                    raise InputError(f"{name} should be a number, not {value}")
            for base in reversed(cls.__mro__):
                if "validate" in vars(base):
                    vars(base)["validate"](self)
        except pydantic.ValidationError as error:
            for name in parameters.keys() - schema(cls).model_fields.keys():
                if isinstance(value := getattr(cls, name, None), float):
                    hint = f"annotate it to make it a parameter, as in `{name}: float = {value}`"
                    raise InputError(f"{cls.__name__}: unknown key {name!r}; {hint}") from None
            raise InputError(f"{cls.__name__}: {explain(error, schema(cls))}") from None
        except InputError as error:
            raise InputError(f"{cls.__name__}: {error}") from None
        vars(self)["_frozen"] = True

    def __setattr__(self, name: str, value: Any) -> None:
        if vars(self).get("_frozen") and name in schema(type(self)).model_fields:
            raise AttributeError(f"parameters are fixed; make a copy with .replace({name}=...)")
        object.__setattr__(self, name, value)

    def validate(self) -> None:
        """Raise `InputError` if the parameters do not fit together. Every base's runs too."""

    @classmethod
    def declares(cls, trait: str) -> bool:
        """Whether this class lists a trait. A subclass may change the rule, so inherits none."""
        return trait in vars(cls).get("traits", ())

    def parameters(self) -> dict[str, Any]:
        """The parameters that differ from their defaults."""
        fields = schema(type(self)).model_fields.items()
        pairs = ((name, getattr(self, name), field.default) for name, field in fields)
        return {
            name: value
            for name, value, default in pairs
            if type(value) is not type(default) or value != default
        }

    def replace(self, **changes: Any) -> Self:
        """A copy with some parameters changed."""
        return type(self)(**self.parameters() | changes)

    def detached(self) -> Self:
        """A copy that stays as it is when this one, or a list or array in it, is edited."""
        other = object.__new__(type(self))
        other.__dict__ = own = vars(self).copy()
        if IMMUTABLE.issuperset(map(type, own.values())):
            return other
        if is_built_in(type(self)):  # its arrays may be large, and are not for editing
            own |= {name: x.copy() for name, x in own.items() if type(x) in (list, dict)}
        else:
            own |= copy.deepcopy({name: x for name, x in own.items() if type(x) not in IMMUTABLE})
        return other

    def copy_for_run(self, shared: dict[type, Any] | None = None) -> Self:
        """A copy that a run may change, so that one run leaves no mark on the next.

        The arrays and lists on a user's class are copied too, once for all given the same `shared`.
        """
        cls = type(self)
        other = object.__new__(cls)
        other.__dict__ = vars(self).copy()
        if not is_built_in(cls):
            shared = {} if shared is None else shared
            if cls not in shared:
                shared[cls] = copy.deepcopy(class_data(cls))
            mutable = {name: x for name, x in vars(self).items() if type(x) not in IMMUTABLE}
            other.__dict__ = shared[cls] | vars(self) | (mutable and copy.deepcopy(mutable))
        other._frozen = False
        return other

    def __repr__(self) -> str:
        shown = ", ".join(f"{name}={value!r}" for name, value in self.parameters().items())
        return f"{type(self).__name__}({shown})"

    @classmethod
    def kinds(cls) -> dict[str, type[Self]]:
        """Every subclass defined so far, by kind.

        A user's class displaces a built-in one only if that has the trait "common_name": a name,
        such as `QLearning`, that she may well have given a class of her own.
        """

        def precedence(plugin: type[Plugin]) -> tuple[bool, bool, int]:
            built_in = is_built_in(plugin)
            return (
                built_in and not plugin.declares("common_name"),
                not built_in,
                _registered.get(plugin, 0),
            )

        found = sorted(_descendants(cls), key=precedence)
        return dict(sorted({plugin.kind: plugin for plugin in found if plugin.kind}.items()))

    @classmethod
    def build(cls, table: Mapping[str, Any]) -> Self:
        """The plug-in that a scenario's table describes: its `kind`, then its parameters."""
        return class_named(table, cls.kinds())(**{k: table[k] for k in table if k != "kind"})

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: Any) -> Any:
        # A parameter that is itself a plug-in may be given as a table.
        def convert(value: Any) -> Any:
            if isinstance(value, cls):
                return value
            refuse_class(value)
            if not isinstance(value, Mapping):
                raise InputError(f"expected a {cls.__name__}, not {value!r}")
            return cls.build(value)

        return handler(Annotated[Any, pydantic.AfterValidator(convert)])


AnyPlugin = TypeVar("AnyPlugin", bound=Plugin)


def class_named(table: object, kinds: Mapping[str, type[AnyPlugin]]) -> type[AnyPlugin]:
    """The one of these classes that is a table's `kind`."""
    if not isinstance(table, Mapping):
        raise InputError(f"expected a table with a kind ({', '.join(kinds)}), not {table!r:.60}")
    if "kind" not in table:
        raise InputError(f"'kind' is missing; choose from {', '.join(kinds)}")
    if not isinstance(table["kind"], str) or table["kind"] not in kinds:
        raise InputError(unknown("kind", table["kind"], kinds))
    return kinds[table["kind"]]


def users_definitions() -> list[list[int]]:
    """What changes when a user defines a plug-in anew, or sets an attribute on its class."""
    return [[id(cls), order, *map(id, vars(cls).values())] for cls, order in _registered.items()]


def with_attributes(plugins: Sequence[Plugin]) -> list[object]:
    """The plug-ins' classes and all their attributes, to tell later whether any has been set."""
    attributes = itertools.chain.from_iterable(map(dict.values, map(vars, plugins)))
    return [*map(type, plugins), *attributes]


def are_equal(first: Sequence[Any], second: Sequence[Any]) -> bool:
    """Whether two lists of attributes are the same. An array equals only itself."""
    try:
        return first == second
    except ValueError:
        return False


def refuse_class(given: object) -> None:
    if isinstance(given, type):
        raise InputError(f"{given.__name__} is a class; give an instance, {given.__name__}()")


def is_built_in(cls: type) -> bool:
    return cls.__module__.startswith("bidsim.")


def members_of(cls: type) -> dict[str, Any]:
    """Its attributes and its bases', as they are written. `inspect` is slow for a run's set-up."""
    members: dict[str, Any] = {}
    for base in reversed(cls.__mro__):
        members |= vars(base)
    return members


def class_data(cls: type) -> dict[str, Any]:
    """The attributes of a user's class that its rules could change in place."""
    bases = [base for base in reversed(cls.__mro__[:-1]) if not is_built_in(base)]
    members = {name: value for base in bases for name, value in vars(base).items()}
    mutable = np.ndarray, np.random.Generator, MutableSequence, MutableMapping, MutableSet
    return {
        name: value
        for name, value in members.items()
        if not name.startswith("__") and isinstance(value, mutable)
    }


def _descendants(cls: type[AnyPlugin]) -> Iterator[type[AnyPlugin]]:
    for child in cls.__subclasses__():
        yield child
        yield from _descendants(child)


def schema(cls: type[Plugin]) -> type[pydantic.BaseModel]:
    """The pydantic model of a plug-in's parameters. Names that start with `_` are not ones."""
    model = _schema(cls)
    if is_built_in(cls):
        return model
    # A user may change a default on the class. The model keeps it alive, and so keeps its id.
    return _schema(cls, *(id(getattr(cls, name, ...)) for name in model.model_fields))


@memoised
def _schema(cls: type[Plugin], *defaults: int) -> type[pydantic.BaseModel]:
    fields: dict[str, Any] = {
        name: (hint, inspect.getattr_static(cls, name, ...))
        for name, hint in type_hints(cls, include_extras=True).items()
        if ClassVar not in (hint, get_origin(hint)) and name != "kind" and name[0] != "_"
    }
    config = pydantic.ConfigDict(
        extra="forbid", arbitrary_types_allowed=True, validate_default=True
    )
    return pydantic.create_model(cls.__name__, __config__=config, **fields)


def explain(error: pydantic.ValidationError, model: type[pydantic.BaseModel]) -> str:
    """The most telling of pydantic's complaints, as one line."""
    # A misspelt key explains a missing one, and a bound says more than a union's other branches.
    problem = min(
        error.errors(),
        key=lambda e: (e["type"] != "extra_forbidden", e["type"].endswith(("_type", "_parsing"))),
    )
    key, *inner = problem["loc"] or ("",)
    where = f"{key}" + "".join(f"[{part}]" for part in inner if isinstance(part, int))
    if problem["type"] == "extra_forbidden" and not inner:
        return unknown("key", key, model.model_fields)
    if problem["type"] == "missing":
        return f"{'.'.join(map(str, problem['loc']))!r} is missing"
    if problem["type"] == "value_error":
        return f"{where}: {problem['ctx']['error']}".removeprefix(": ")
    return f"{where} {problem['msg'].removeprefix('Input ')}, not {problem['input']!r:.60}"


def discover(package: str, family: type[AnyPlugin]) -> dict[str, type[AnyPlugin]]:
    """Import each module of `package`, and return the members of `family` in it by class name."""
    for module in pkgutil.walk_packages(importlib.import_module(package).__path__, f"{package}."):
        importlib.import_module(module.name)
    members = [cls for cls in _descendants(family) if cls.kind]
    return {cls.__name__: cls for cls in members if cls.__module__.startswith(package)}
