"""Programs that were written against the first release keep working.

released.pyi is that release's stub, which stubtest held to its module. Nothing regenerates it.
"""

import ast
import hashlib
import inspect
import sys
from inspect import Parameter
from pathlib import Path

import pytest
import tenzr_profiler as tp

RELEASED = Path(__file__).with_name("released.pyi").read_bytes()


def declarations(body, prefix=""):
    for node in body:
        name = node.target.id if isinstance(node, ast.AnnAssign) else getattr(node, "name", "_")
        if name.endswith("__") or not name.startswith("_"):
            yield pytest.param(prefix + name, node, id=prefix + name)
            if isinstance(node, ast.ClassDef):
                yield from declarations(node.body, f"{name}.")


def released_parameters(function):
    """The stub's own signature, from a function that is compiled without its annotations."""
    for node in ast.walk(function.args):
        if isinstance(node, ast.arg):
            node.annotation = None
    return inspect.signature(eval(f"lambda {ast.unparse(function.args)}: None")).parameters


def accepts(now, released):
    """Whether each call that `released` allowed still means the same."""
    for index, old in enumerate(released):
        if old.kind is Parameter.KEYWORD_ONLY:
            new = next((it for it in now if it.name == old.name), None)
        else:
            new = now[index] if index < len(now) else None
        if new is None or new.kind != old.kind:
            return False
        is_named = old.kind in (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY)
        if is_named and new.name != old.name:
            return False
        if old.default is not Parameter.empty and new.default != old.default:
            return False
    required = [it for it in now if it.default is Parameter.empty]
    return len(required) <= len([it for it in released if it.default is Parameter.empty])


def test_the_released_stub_has_not_been_edited():
    assert (
        hashlib.sha256(RELEASED).hexdigest()
        == "c253b99ef5458de32009128624e51b2c4c4b3eda961b7adaff8de415db85a640"
    )


@pytest.mark.parametrize(("name", "node"), list(declarations(ast.parse(RELEASED).body)))
def test_a_released_name_keeps_its_parameters_and_defaults(name, node):
    outer, _, member = name.partition(".")
    assert outer in tp.__all__
    item = getattr(tp, outer)
    if member not in ("", "__new__"):
        item = vars(item)[member]
    if not isinstance(node, ast.FunctionDef):
        return
    if member == "__new__" and sys.version_info < (3, 10):
        pytest.skip("Python 3.9 drops the signatures of an abi3 module's classes")
    if node.decorator_list:
        assert inspect.isdatadescriptor(item)
    elif member != "__call__":  # Python gives every such slot the same signature.
        released = list(released_parameters(node).values())[bool(member) :]
        now = list(inspect.signature(item).parameters.values())[member not in ("", "__new__") :]
        assert accepts(now, released), (now, released)


@pytest.mark.parametrize(
    ("changed", "is_accepted"),
    [
        (lambda a, b=1, *, c=2, added=None: None, True),
        (lambda a, b=1, *, c=2, required: None, False),
        (lambda a, b=9, *, c=2: None, False),
        (lambda renamed, b=1, *, c=2: None, False),
        (lambda a, *, b=1, c=2: None, False),
        (lambda a, b=1: None, False),
    ],
)
def test_the_comparison_tells_additions_from_breaks(changed, is_accepted):
    def parameters(function):
        return list(inspect.signature(function).parameters.values())

    assert accepts(parameters(changed), parameters(lambda a, b=1, *, c=2: None)) == is_accepted
