"""A YAML parser whose keys and texts remember the line and the folder they were written in."""

from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, MappingNode, Node, SequenceNode, YAMLError

from vqalab.errors import InputError, first_line
from vqalab.settings import LocatedText

# Without limits, a few lines of YAML aliases could expand to fill the memory.
MAX_VALUES = 100_000
MAX_DEPTH = 20


class YamlParser:
    """Parses YAML 1.2, in which `1e-4` is a number and `no` is a string.

    `source` names the text in error messages, and paths in the text are relative to `folder`.
    """

    def __init__(self, source: str, folder: Path, *, with_lines: bool = True) -> None:
        self._source, self._folder, self._with_lines = source, folder, with_lines
        self._yaml = YAML(typ="safe", pure=True)
        self._value_count = 0

    def parse(self, text: str) -> Any:
        """Return dictionaries, lists and scalars, with a `LocatedText` in place of every string."""
        try:
            root = self._yaml.compose(text)
            return None if root is None else self._convert(root, depth=0)
        except YAMLError as error:
            problem = getattr(error, "problem", None) or first_line(error)
            if "'\\t'" in problem:
                problem = "a tab; indent with spaces"
            place = self._place(getattr(error, "problem_mark", None))
            raise InputError(f"{place}: not valid YAML: {problem}") from None
        except RecursionError:
            raise InputError(f"{self._source}: nested more than {MAX_DEPTH} deep") from None

    def _convert(self, node: Node, depth: int) -> Any:
        place = self._place(node.start_mark)
        self._value_count += 1
        if depth > MAX_DEPTH or self._value_count > MAX_VALUES:
            raise InputError(f"{place}: more than {MAX_DEPTH} levels or {MAX_VALUES:,} values")
        if isinstance(node, MappingNode):
            return self._convert_mapping(node, depth)
        if isinstance(node, SequenceNode):
            return [self._convert(item, depth + 1) for item in node.value]
        if str(node.tag).endswith((":str", ":timestamp")):
            return LocatedText.at(node.value, place, self._folder)
        try:
            return self._yaml.constructor.construct_object(node)
        except (ValueError, KeyError):
            raise InputError(f"{place}: cannot read {node.value[:40]!r}") from None

    def _convert_mapping(self, node: MappingNode, depth: int) -> dict[str, Any]:
        mapping: dict[str, Any] = {}
        for key, value in node.value:
            place = self._place(key.start_mark)
            if not isinstance(key.value, str):
                raise InputError(f"{place}: a key must be a word")
            if key.value in mapping:
                raise InputError(f"{place}: '{key.value}' is given twice")
            mapping[LocatedText.at(key.value, place, self._folder)] = self._convert(
                value, depth + 1
            )
        if isinstance(mapping.get("<<"), dict):  # YAML's merge key supplies defaults.
            return mapping.pop("<<") | mapping
        return mapping

    def _place(self, mark: Any) -> str:
        return (
            f"{self._source}, line {mark.line + 1}" if mark and self._with_lines else self._source
        )
