//! Finds the paths that one item holds, as they are written. Code for tests is skipped.

use proc_macro2::{Span, TokenStream, TokenTree};
use syn::{
    Attribute, Ident, Item, Meta, Token, UseTree,
    punctuated::Punctuated,
    visit::{self, Visit},
};

/// The last segment of the path in `use a::*`.
pub(crate) const GLOB: &str = "*";

/// A path as it stands in the source, such as `super::a::f`.
pub(crate) struct WrittenPath {
    pub(crate) segments: Vec<String>,
    pub(crate) line: usize,
}

impl WrittenPath {
    fn new(segments: Vec<String>, span: Span) -> Self {
        Self {
            segments,
            line: span.start().line,
        }
    }
}

/// One path of a `use` declaration, and the name that it brings into scope.
pub(crate) struct Binding {
    pub(crate) name: String,
    pub(crate) path: WrittenPath,
}

/// Lists every path in `item`, including those in macro calls and attributes.
pub(crate) fn paths_in(item: &Item) -> Vec<WrittenPath> {
    let mut collector = Collector::default();
    collector.visit_item(item);
    collector.paths
}

/// Flattens the groups of a `use` declaration.
pub(crate) fn bindings(tree: &UseTree) -> Vec<Binding> {
    let binding = |name: &str, target: &str, span| {
        vec![Binding {
            name: name.to_owned(),
            path: WrittenPath::new(vec![target.to_owned()], span),
        }]
    };
    match tree {
        UseTree::Name(leaf) => {
            let name = leaf.ident.to_string();
            binding(&name, &name, leaf.ident.span())
        }
        UseTree::Rename(leaf) => binding(
            &leaf.rename.to_string(),
            &leaf.ident.to_string(),
            leaf.ident.span(),
        ),
        UseTree::Glob(leaf) => binding(GLOB, GLOB, leaf.star_token.span),
        UseTree::Group(group) => group.items.iter().flat_map(bindings).collect(),
        UseTree::Path(parent) => {
            let mut children = bindings(&parent.tree);
            for child in &mut children {
                child.path.segments.insert(0, parent.ident.to_string());
                if child.name == "self" {
                    child.name = parent.ident.to_string();
                }
            }
            children
        }
    }
}

/// Whether `item` is compiled only for tests.
pub(crate) fn is_for_tests(item: &Item) -> bool {
    let attributes = match item {
        Item::Const(item) => &item.attrs,
        Item::Enum(item) => &item.attrs,
        Item::Fn(item) => &item.attrs,
        Item::Impl(item) => &item.attrs,
        Item::Macro(item) => &item.attrs,
        Item::Mod(item) => &item.attrs,
        Item::Static(item) => &item.attrs,
        Item::Struct(item) => &item.attrs,
        Item::Trait(item) => &item.attrs,
        Item::Type(item) => &item.attrs,
        Item::Use(item) => &item.attrs,
        _ => return false,
    };
    attributes.iter().any(is_cfg_test)
}

fn is_cfg_test(attribute: &Attribute) -> bool {
    attribute.path().is_ident("cfg")
        && attribute
            .parse_args()
            .is_ok_and(|condition| requires_test(&condition))
}

/// Whether a `cfg` condition is `test`, or `all(..)` with `test` among its parts.
fn requires_test(condition: &Meta) -> bool {
    match condition {
        Meta::Path(path) => path.is_ident("test"),
        Meta::List(list) if list.path.is_ident("all") => list
            .parse_args_with(Punctuated::<Meta, Token![,]>::parse_terminated)
            .is_ok_and(|parts| parts.iter().any(requires_test)),
        _ => false,
    }
}

#[derive(Default)]
struct Collector {
    paths: Vec<WrittenPath>,
}

impl Collector {
    /// Finds runs of the form `a::b::c` in the arguments of a macro or an attribute, which have no
    /// fixed grammar. A lone name is skipped, because it is usually a variable or a field.
    fn scan_tokens(&mut self, tokens: TokenStream) {
        let mut run: Vec<Ident> = Vec::new();
        let mut colons = 0;
        for token in tokens {
            match token {
                TokenTree::Punct(punct) if punct.as_char() == ':' => {
                    colons += 1;
                    continue;
                }
                TokenTree::Ident(ident) => {
                    if colons != 2 {
                        self.end_run(&mut run);
                    }
                    run.push(ident);
                }
                TokenTree::Group(group) => {
                    self.end_run(&mut run);
                    self.scan_tokens(group.stream());
                }
                TokenTree::Punct(_) | TokenTree::Literal(_) => self.end_run(&mut run),
            }
            colons = 0;
        }
        self.end_run(&mut run);
    }

    fn end_run(&mut self, run: &mut Vec<Ident>) {
        if run.len() > 1 {
            let segments = run.iter().map(Ident::to_string).collect();
            self.paths.push(WrittenPath::new(segments, run[0].span()));
        }
        run.clear();
    }

    /// Finds paths that an attribute holds as text, as in `#[serde(with = "crate::a")]`.
    fn scan_strings(&mut self, tokens: TokenStream) {
        for token in tokens {
            if let TokenTree::Literal(literal) = token
                && let syn::Lit::Str(text) = syn::Lit::new(literal)
                && let Ok(path) = text.parse::<syn::Path>()
                && path.segments.len() > 1
            {
                self.visit_path(&path);
            }
        }
    }
}

impl Visit<'_> for Collector {
    fn visit_item(&mut self, item: &Item) {
        if !is_for_tests(item) {
            visit::visit_item(self, item);
        }
    }

    fn visit_impl_item_fn(&mut self, method: &syn::ImplItemFn) {
        if !method.attrs.iter().any(is_cfg_test) {
            visit::visit_impl_item_fn(self, method);
        }
    }

    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        for binding in bindings(&item.tree) {
            self.paths.push(binding.path);
        }
    }

    fn visit_path(&mut self, path: &syn::Path) {
        // A path that starts with `::` names another crate.
        if let Some(first) = path.segments.first()
            && path.leading_colon.is_none()
        {
            let segments = path.segments.iter().map(|part| part.ident.to_string());
            self.paths
                .push(WrittenPath::new(segments.collect(), first.ident.span()));
        }
        visit::visit_path(self, path);
    }

    fn visit_macro(&mut self, call: &syn::Macro) {
        self.visit_path(&call.path);
        self.scan_tokens(call.tokens.clone());
    }

    fn visit_attribute(&mut self, attribute: &Attribute) {
        if let Meta::List(list) = &attribute.meta {
            self.scan_tokens(list.tokens.clone());
            self.scan_strings(list.tokens.clone());
        }
    }

    /// The path in `pub(in crate::a)` imports nothing.
    fn visit_visibility(&mut self, _: &syn::Visibility) {}
}
