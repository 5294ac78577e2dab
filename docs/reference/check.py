"""Lists the public names that have no documentation, and fails if there are any."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import griffe


def undocumented_in_headers(xml: Path) -> Iterator[str]:
    for path in sorted(xml.glob("*.xml")):
        for scope in ElementTree.parse(path).iterfind("compounddef"):
            if scope.get("prot") == "private":
                continue
            nodes = [] if scope.get("kind") in ("file", "dir", "page") else [scope]
            for member in scope.iterfind("sectiondef/memberdef"):
                friend_type = member.get("kind") == "friend" and not member.findtext("argsstring")
                if member.get("prot") != "private" and not friend_type:
                    nodes += [member, *member.iterfind("enumvalue")]
            where = ""
            for node in nodes:
                if (location := node.find("location")) is not None:  # an enumerator has its enum's
                    where = f"include/{location.get('file')}:{location.get('line')}"
                name = node.findtext("name") or node.findtext("compoundname")
                parts = *node.iterfind("briefdescription"), *node.iterfind("detaileddescription")
                if not any(text.strip() for part in parts for text in part.itertext()):
                    yield f"{where}: {name} has no doc comment"
                elif scope.get("kind") == "file" and scope.find("briefdescription/para") is None:
                    yield f"{where}: {name} has no page, as its header has no @file comment"


def undocumented_in_python(node: Any, submodules: bool) -> Iterator[str]:
    if not (node.docstring and node.docstring.value):
        yield f"{node.relative_filepath}: {node.path} has no docstring"
    for name, member in node.members.items():
        public = not name.startswith("_") and (member.is_public or not member.is_alias)
        if public and (submodules or not member.is_module):
            yield from undocumented_in_python(member, submodules)


def main() -> None:
    missing = list(undocumented_in_headers(Path("build/docs/xml")))
    paths = ["integrations/python", "integrations/executorch"]
    for package, submodules in (("fovea", True), ("fovea_executorch", False)):
        loaded = griffe.load(package, search_paths=paths, allow_inspection=False)
        missing += undocumented_in_python(loaded, submodules)
    if missing:
        sys.exit("\n".join(missing))


if __name__ == "__main__":
    main()
