import ast
from pathlib import Path

from conftest import python

PACKAGE = Path(__file__).parent.parent / "sb3_nature"
PARTS = "settings protocol schedules losses networks policies optimizers wrappers vec_envs buffers zips"
PARTS += " inspection kernel_cnn"
ROWS = [
    "errors system kernels reference shipped",
    PARTS,
    "learning",
    "dqn arena",
    "runs",
    "checkpoints callbacks",
    "zoo",
]
ROW = {name: number for number, row in enumerate([*ROWS, "commands api cli __init__ __main__"]) for name in row.split()}


def imports():
    """Yields each file's top module, and each dotted name that it imports, also inside functions."""
    for path in PACKAGE.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                assert not getattr(node, "level", 0), path
                start = node.module.split(".") if isinstance(node, ast.ImportFrom) else []
                for alias in node.names:
                    yield path.relative_to(PACKAGE).parts[0].removesuffix(".py"), [*start, *alias.name.split(".")]


def test_imports_go_one_way():
    ours = {(module, name[1]) for module, name in imports() if name[0] == "sb3_nature"}
    assert ("dqn", "learning") in ours
    assert [(module, used) for module, used in ours if ROW[used] > ROW[module]] == []


def test_only_zoo_imports_the_zoo():
    assert {module for module, name in imports() if name[0] == "rl_zoo3"} == {"zoo"}


def test_reading_runs_does_not_wait_for_torch(tmp_path):
    code = "import sys, sb3_nature.cli, sb3_nature.protocol, sb3_nature.commands.report, sb3_nature.commands.plot\n"
    assert python("-c", code + "print('torch' in sys.modules)", cwd=tmp_path).stdout == "False\n"
