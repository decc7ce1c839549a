"""Each private name of Transformers that the package uses is one whose loss a check at import would report."""

import ast
from pathlib import Path

import pytest
import torch
import transformers

import hf_structured as hs
from hf_structured.models.compat import PRIVATE_NAMES, require_private_names

ROOT = Path(hs.__file__).parent
EXTENDED = [
    *("modeling_utils", "configuration_utils", "tokenization_utils_base", "tokenization_utils_tokenizers"),
    *("generation/utils", "pipelines/base", "models/auto/auto_factory", "integrations/peft", "utils/hub"),
    *("trainer", "training_args", "cache_utils"),
]
# Of torch, Accelerate and NamedTuple.
NOT_THEIRS = {*dir(torch.nn.Module()), "_hf_hook", "_orig_mod", "_replace", "_asdict", "_fields"}


def nodes(path):
    return ast.walk(ast.parse(path.read_text(encoding="utf-8")))


def strings(listed):
    return {node.value for node in listed if isinstance(node, ast.Constant) and isinstance(node.value, str)}


def members(node):
    """The methods and attributes that a class body defines."""
    for statement in node.body:
        if isinstance(statement, ast.FunctionDef):
            yield statement.name
        elif isinstance(statement, ast.Assign | ast.AnnAssign):
            targets = getattr(statement, "targets", None) or [statement.target]
            yield from (name.id for target in targets for name in ast.walk(target) if isinstance(name, ast.Name))


def private_names(path):
    """Those that a module reads, sets, overrides, imports, passes as a keyword or looks up."""
    found = set()
    for node in nodes(path):
        match node:
            case ast.Attribute(attr=name) | ast.keyword(arg=str(name)):
                found.add(name)
            case ast.Call(func=ast.Name("getattr" | "hasattr" | "setattr") | ast.Attribute(attr="get" | "pop")):
                found.update(strings(node.args[:2]))
            case ast.Dict():
                found.update(strings(node.keys))
            case ast.Subscript():
                found.update(strings([node.slice]))
            case ast.ClassDef(bases=[_, *_]):
                found.update(members(node))
            case ast.ImportFrom(module=str(module)) if module.startswith("transformers"):
                found.update(alias.name for alias in node.names)
    return {name for name in found if name.isidentifier() and name[0] == "_" and name[1:2].isalpha()}


@pytest.fixture(scope="module")
def theirs():
    names = set()
    for module in EXTENDED:
        path = Path(transformers.__file__).parent / f"{module}.py"
        names |= private_names(path)
        names |= {node.name for node in nodes(path) if isinstance(node, ast.FunctionDef) and node.name[0] == "_"}
    return names - NOT_THEIRS


def unguarded(path, theirs):
    guarded = {name for names in PRIVATE_NAMES.values() for name in names}
    return private_names(path) & theirs - guarded - strings(nodes(ROOT / "training" / "compat.py"))


def test_every_private_name_is_guarded(theirs):
    found = {str(path.relative_to(ROOT)): unguarded(path, theirs) for path in ROOT.rglob("*.py")}
    assert not {path: names for path, names in found.items() if names}, "add them to models/compat.py"


@pytest.mark.parametrize(
    "source",
    ["model._tied_weights_keys", "getattr(model, '_tied_weights_keys')", "class A(B):\n  _tied_weights_keys = {}"],
)
def test_an_unguarded_name_is_found(tmp_path, theirs, source):
    (tmp_path / "new.py").write_text(source)
    assert unguarded(tmp_path / "new.py", theirs) == {"_tied_weights_keys"}


@pytest.mark.parametrize("owner", PRIVATE_NAMES)
def test_a_name_that_transformers_lacks_is_refused(monkeypatch, owner):
    require_private_names(owner)
    monkeypatch.setitem(PRIVATE_NAMES, owner, (*PRIVATE_NAMES[owner], "_renamed"))
    with pytest.raises(ImportError, match=f"{owner} has no _renamed, which"):
        require_private_names(owner)
