"""Turns the types and bounds of rustdoc's JSON back into Rust, with the paths that an
outside program would write.

Only the forms that our API uses are known. Any other form raises an error, so that no
item is left out in silence.
"""

from dataclasses import dataclass, replace
from typing import Any

# rustdoc names a foreign item by where it is defined, which may be a private module.
# These are the public paths.
PUBLIC_PREFIXES = {
    "alloc::collections::btree::map::": "std::collections::",
    "bytes::buf::buf_impl::": "bytes::",
    "bytes::buf::buf_mut::": "bytes::",
    "bytes::bytes::": "bytes::",
    "core::future::future::": "std::future::",
    "core::iter::traits::collect::": "std::iter::",
    "core::iter::traits::iterator::": "std::iter::",
    "core::ops::deref::": "std::ops::",
    "core::ops::function::": "std::ops::",
    "core::ops::range::": "std::ops::",
    "core::panic::unwind_safe::": "std::panic::",
    "prost::error::": "prost::",
    "prost::message::": "prost::",
    "serde_core::": "serde::",
    "serde_json::error::": "serde_json::",
    "serde_json::raw::": "serde_json::value::",
    "std::io::error::": "std::io::",
    "tokio::net::tcp::listener::": "tokio::net::",
    "tonic::status::": "tonic::",
    "alloc::": "std::",
    "core::": "std::",
}
PRELUDE = {
    *[
        "AsRef",
        "Box",
        "Clone",
        "Copy",
        "Default",
        "Eq",
        "Fn",
        "FnMut",
        "From",
        "Future",
        "Into",
        "IntoIterator",
    ],
    *[
        "Iterator",
        "Option",
        "Ord",
        "PartialEq",
        "PartialOrd",
        "Send",
        "Sized",
        "String",
        "Sync",
        "ToString",
    ],
    *["Unpin", "Vec"],
}


@dataclass(frozen=True)
class Syntax:
    """Writes the types of one crate's JSON."""

    # rustdoc's table from an item's id to the place where the item is defined.
    definitions: dict[str, Any]
    # The public path of each item of our own crates, by the place where it is defined.
    public_paths: dict[str, str]
    # What to write for `Self`.
    self_type: str = "Self"
    # What to write for a lifetime that the source leaves out, if anything.
    elided_lifetime: str = ""

    def within(self, self_type: str) -> "Syntax":
        return replace(self, self_type=self_type)

    def name(self, item_id: int) -> str:
        parts = self.definitions[str(item_id)]["path"]
        defined = "::".join(parts)
        if parts[0].startswith("hookwire"):
            return self.public_paths[defined]
        if parts[0] in ("core", "alloc") and parts[-1] in PRELUDE:
            return str(parts[-1])
        if defined == "core::result::Result":
            return "Result"
        for private, public in PUBLIC_PREFIXES.items():
            if defined.startswith(private):
                return public + defined.removeprefix(private)
        return defined

    def path(self, path: Any, extra_arguments: tuple[str, ...] = ()) -> str:
        name = self.name(path["id"])
        match path["args"]:
            case {"parenthesized": {"inputs": inputs, "output": output}}:
                return f"{name}({self.types(inputs)}){self.returns(output)}"
            case {"angle_bracketed": {"args": given, "constraints": constraints}}:
                arguments = [self.argument(argument) for argument in given]
                for constraint in constraints:
                    value = self.type(constraint["binding"]["equality"]["type"])
                    arguments.append(f"{constraint['name']} = {value}")
            case _:
                arguments = []
        return name + angle_brackets([*arguments, *extra_arguments])

    def argument(self, argument: Any) -> str:
        if "lifetime" not in argument:
            return self.type(argument["type"])
        if argument["lifetime"] == "'_" and self.elided_lifetime:
            return self.elided_lifetime
        return str(argument["lifetime"])

    def types(self, types: list[Any]) -> str:
        return ", ".join(self.type(each) for each in types)

    def returns(self, output: Any) -> str:
        return "" if output is None else f" -> {self.type(output)}"

    def type(self, node: Any) -> str:
        match node:
            case {"generic": "Self"}:
                return self.self_type
            case {"generic": str(name)} | {"primitive": str(name)}:
                return name
            case {"resolved_path": path}:
                return self.path(path)
            case {"tuple": members}:
                return f"({self.types(members)})"
            case {"slice": element}:
                return f"[{self.type(element)}]"
            case {"array": {"type": element, "len": length}}:
                return f"[{self.type(element)}; {length}]"
            case {"borrowed_ref": reference}:
                return self.reference(reference)
            case {"impl_trait": bounds}:
                return f"impl {self.bounds(bounds)}"
            case {"dyn_trait": {"traits": traits, "lifetime": lifetime}}:
                names = [self.path(each["trait"]) for each in traits]
                if lifetime:
                    names.append(lifetime)
                return f"dyn {' + '.join(names)}"
            case {"function_pointer": {"sig": signature}}:
                inputs = [parameter for _name, parameter in signature["inputs"]]
                return f"fn({self.types(inputs)}){self.returns(signature['output'])}"
        raise NotImplementedError(f"unknown form of a type: {node}")

    def reference(self, reference: Any) -> str:
        lifetime = reference["lifetime"] or self.elided_lifetime
        mutability = "mut" if reference["is_mutable"] else ""
        target = self.type(reference["type"])
        if target.startswith(("dyn ", "impl ")) and " + " in target:
            target = f"({target})"
        return f"&{lifetime} {mutability} {target}"

    def bounds(self, bounds: list[Any]) -> str:
        written = []
        for bound in bounds:
            if "outlives" in bound:
                written.append(bound["outlives"])
            else:
                relaxation = "?" if bound["trait_bound"]["modifier"] == "maybe" else ""
                written.append(relaxation + self.path(bound["trait_bound"]["trait"]))
        return " + ".join(written)

    def parameters(self, generics: Any) -> list[str]:
        """The generic parameters as they are declared, without those that stand for an
        `impl Trait` argument.
        """
        declared = []
        for parameter in generics["params"]:
            kind = parameter["kind"]
            if "lifetime" in kind:
                declared.append(parameter["name"])
            elif not kind["type"]["is_synthetic"]:
                bounds = self.bounds(kind["type"]["bounds"])
                declared.append(
                    f"{parameter['name']}: {bounds}" if bounds else parameter["name"]
                )
        return declared

    def where_clause(self, generics: Any) -> str:
        predicates = []
        for predicate in generics["where_predicates"]:
            bound = predicate["bound_predicate"]
            predicates.append(
                f"{self.type(bound['type'])}: {self.bounds(bound['bounds'])}"
            )
        return f" where {', '.join(predicates)}" if predicates else ""


def angle_brackets(parts: list[str]) -> str:
    return f"<{', '.join(parts)}>" if parts else ""


def type_parameter_names(generics: Any) -> list[str]:
    """The type parameters that a caller can name."""
    names = []
    for parameter in generics["params"]:
        kind = parameter["kind"]
        if "type" in kind and not kind["type"]["is_synthetic"]:
            names.append(parameter["name"])
    return names
