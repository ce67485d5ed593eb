import ast
from pathlib import Path

import vqalab

# Each may import only those after it.
ORDER = [
    "cli",
    "api",
    "serving",
    "cluster",
    "bundles",
    "packs",
    "report",
    "study",
    "models",
    "training",
    "decoding",
    "metrics",
    "data",
    "store",
    "devices",
    "settings",
    "paths",
    "hosts",
    "errors",
]
PACKAGE = Path(vqalab.__file__).parent


def imports(file):
    for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{file} has a relative import"
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


def test_imports_point_down_and_only_cluster_and_serving_import_ray():
    wrong = []
    for rank, layer in enumerate(ORDER):
        for file in [*PACKAGE.glob(f"{layer}.py"), *PACKAGE.glob(f"{layer}/**/*.py")]:
            for top, *rest in imports(file):
                upward = top == "vqalab" and rest and rest[0] in [*ORDER[:rank], *vqalab.__all__]
                if upward or (top == "ray" and layer not in ("cluster", "serving")):
                    wrong.append((file.relative_to(PACKAGE), top, *rest))
    assert not wrong


def test_every_module_has_its_place_in_the_order():
    assert {module.stem for module in PACKAGE.glob("[a-z]*") if module.name != "py.typed"} == set(
        ORDER
    )
