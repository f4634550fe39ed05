"""All kinds of event share one `facts` column, so a fact's name must always have one shape."""

import re
from importlib.resources import files

from msgspec import inspect

from brainloop.domain.catalog import TYPES

TEXT = (inspect.StrType, inspect.LiteralType, inspect.DateTimeType, inspect.IntType)
TAKES = {
    "String": TEXT,
    "Bool": inspect.BoolType,
    "Int64": inspect.IntType,
    "UInt64": inspect.IntType,
    "Float64": inspect.FloatType,
    "Array": (inspect.VarTupleType, inspect.ListType),
    "Map": inspect.DictType,
    "Tuple": inspect.StructType,
}


def columns():
    schema = files("brainloop.projections").joinpath("schema.sql").read_text()
    facts = schema[schema.index("facts Tuple(") :].partition("(")[2].partition(") CODEC")[0]
    facts = re.sub(r"Nullable\((\w+)\)", r"\1", facts)
    while (flatter := re.sub(r"\([^()]*\)", "", facts)) != facts:
        facts = flatter
    return dict(re.findall(r"(\w+) (\w+)", facts))


def test_each_projected_fact_fits_its_column_and_each_column_has_a_fact():
    known, used, misfits = columns(), set(), []
    for name, event in TYPES.items():
        for field in inspect.type_info(event).fields:
            if field.name in known and field.name not in event.content:
                used.add(field.name)
                shapes = getattr(field.type, "types", [field.type])
                takes = TAKES[known[field.name]], inspect.NoneType
                misfits += [(name, field.name) for it in shapes if not isinstance(it, takes)]
    assert misfits == []
    assert used == known.keys()
