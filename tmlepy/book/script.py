"""A table's recipe as a script that stands alone, cut from the source that really runs."""

import ast
import inspect
from collections.abc import Iterator
from functools import cache, partial

from tmlepy.book.recipe import Recipe
from tmlepy.lazy import load

BOOK = "tmlepy.book."
ENDING = """\
studies = [
    tp.simulate(run.scenario, run.analysis, n=run.n, reps=run.replicates(REPS), seed=SEED)
    for run in {runs}
]
print(*studies, sep="\\n\\n")
"""


def script(number: str, recipe: Recipe, reps: int, seed: int) -> str:
    runs = recipe.runs if isinstance(recipe.runs, partial) else partial(recipe.runs)
    needed = dict.fromkeys(_definitions(runs.func.__module__, runs.func.__name__, set()))
    imports = {"import tmlepy as tp", *(t for t in needed if t.startswith(("import ", "from ")))}
    named = [f"{name}={name}" for name in runs.keywords]  # Such as a user's own data.
    call = f"{runs.func.__name__}({', '.join([*map(repr, runs.args), 'REPS', *named])})"
    parts = [
        f"# Table {number}. {recipe.title}\n"
        + "\n".join(sorted(imports))
        + f"\n\nREPS, SEED = {reps}, {seed}",
        *(text for text in needed if text not in imports),
        "".join(f"# First set `{name}` to the frame that you gave.\n" for name in runs.keywords)
        + ENDING.format(runs=call),
    ]
    return "\n\n\n".join(parts)


def _definitions(module: str, name: str, seen: set[tuple[str, str]]) -> Iterator[str]:
    """The source of a name, after that of all the names that it uses."""
    lines, statements = _source(module)
    if (module, name) in seen or name not in statements:
        return
    seen.add((module, name))
    match statements[name]:
        case ast.ImportFrom(module=str(origin)) if origin.startswith(BOOK):
            yield from _definitions(origin, name, seen)
        case ast.ImportFrom(module=origin, names=aliases):
            (alias,) = (one for one in aliases if (one.asname or one.name) == name)
            yield f"from {origin} import {ast.unparse(alias)}"
        case statement:
            for node in ast.walk(statement):
                if isinstance(node, ast.Name):
                    yield from _definitions(module, node.id, seen)
            first = min(
                node.lineno for node in [statement, *getattr(statement, "decorator_list", [])]
            )
            while lines[first - 2].startswith("#"):
                first -= 1
            yield "\n".join(lines[first - 1 : statement.end_lineno])


@cache
def _source(module: str) -> tuple[list[str], dict[str, ast.stmt]]:
    """A module's lines, and the statement that binds each of its names."""
    text = inspect.getsource(load(module))
    statements: dict[str, ast.stmt] = {}
    for statement in ast.parse(text).body:
        match statement:
            case ast.Import(names=aliases) | ast.ImportFrom(names=aliases):
                names = [one.asname or one.name.partition(".")[0] for one in aliases]
            case ast.FunctionDef(name=name) | ast.ClassDef(name=name):
                names = [name]
            case ast.Assign(targets=[target]) | ast.AnnAssign(target=target):
                names = [node.id for node in ast.walk(target) if isinstance(node, ast.Name)]
            case _:
                names = []
        statements |= dict.fromkeys(names, statement)
    return text.splitlines(), statements
