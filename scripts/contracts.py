"""An import-linter contract that lists what some modules may import. Its own can only forbid."""

import linecache
import sys
from importlib.util import find_spec

from grimp import ImportGraph
from importlinter import Contract, ContractCheck, fields, output


class MayImport(Contract):
    """The `modules` may import each other, the `allowed`, and the standard library less the `slow`."""

    modules = fields.ListField(subfield=fields.StringField())
    allowed = fields.ListField(subfield=fields.StringField(), default=[])
    slow = fields.ListField(
        subfield=fields.StringField(), default=[]
    )  # with these, only top-level imports count

    def check(self, graph: ImportGraph, verbose: bool) -> ContractCheck:
        def matching(patterns: list[str]) -> set[str]:
            return {name for pattern in patterns for name in graph.find_matching_modules(pattern)}

        modules = matching(self.modules)
        allowed = modules | matching(self.allowed) | (sys.stdlib_module_names - set(self.slow))
        faults = [
            f"{module}, line {detail['line_number']}: {imported}"
            for module in sorted(modules)
            for imported in graph.find_modules_directly_imported_by(module) - allowed
            for detail in graph.get_import_details(importer=module, imported=imported)
            if not (self.slow and _is_indented(module, detail["line_number"]))
        ]
        return ContractCheck(kept=not faults, metadata={"faults": faults})

    def render_broken_contract(self, check: ContractCheck) -> None:
        for fault in check.metadata["faults"]:
            output.print_error(fault)


def _is_indented(module: str, line: int) -> bool:
    spec = find_spec(module)
    return linecache.getline(str(spec and spec.origin), line).startswith(" ")
