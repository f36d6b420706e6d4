//! Reads a crate's files, following `mod` declarations as the compiler does, and records which
//! names of the crate's root each unit mentions.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use syn::{Expr, ExprLit, Item, ItemMod, Lit, Type};

use crate::paths::{self, Binding, GLOB, WrittenPath};

/// A place where a unit mentions a name that may belong to the crate's root.
pub(crate) struct Mention {
    pub(crate) unit: String,
    name: String,
    /// Whether the path goes on after `name`, as it must if `name` is a module.
    is_prefix: bool,
    /// Whether `name` is the whole path. Such a name is never a module, though it may be a variable
    /// that is named like one.
    is_lone_name: bool,
    pub(crate) file: PathBuf,
    pub(crate) line: usize,
}

/// What the check knows of one crate.
#[derive(Default)]
pub(crate) struct Crate {
    pub(crate) mentions: Vec<Mention>,
    /// The top-level modules, each with the names that it defines or imports.
    modules: BTreeMap<String, BTreeSet<String>>,
    /// The items that the root file defines. A function's unit is written `name()`, because a
    /// function and a module may have the same name.
    root_items: BTreeMap<String, String>,
    /// For each name that the root imports, the first segment of the path that it stands for.
    aliases: BTreeMap<String, String>,
    /// The modules from which the root imports everything.
    glob_imports: Vec<String>,
}

/// Where a list of items stands.
struct Scope<'a> {
    /// The module's path from the crate's root. The path is empty for the root itself.
    module: &'a [String],
    file: &'a Path,
    /// The folder that holds the files of the module's submodules.
    folder: &'a Path,
}

impl Crate {
    pub(crate) fn read(root: &Path) -> Result<Self> {
        let scope = Scope {
            module: &[],
            file: root,
            folder: folder_of(root),
        };
        let mut source = Self::default();
        source.read_items(&parse(root)?, &scope)?;
        Ok(source)
    }

    pub(crate) fn is_module(&self, unit: &str) -> bool {
        self.modules.contains_key(unit)
    }

    /// The unit that `mention` leads to, or `None` if it leads out of the crate.
    pub(crate) fn resolve<'a>(&'a self, mention: &'a Mention) -> Option<&'a str> {
        let mut name = mention.name.as_str();
        if mention.is_prefix && self.is_module(name) {
            return Some(name);
        }

        // One `use` may lead to another. The bound ends the walk on a line such as `use log::log`.
        for _ in 0..=self.aliases.len() {
            if let Some(unit) = self.root_items.get(name) {
                return Some(unit);
            }
            match self.aliases.get(name) {
                Some(target) => name = target,
                None if mention.is_lone_name => break,
                None => {}
            }
            if self.is_module(name) {
                return Some(name);
            }
        }

        let has_name = |module: &&String| {
            let names = self.modules.get(*module);
            names.is_some_and(|names| names.contains(name))
        };
        self.glob_imports.iter().find(has_name).map(String::as_str)
    }

    fn read_items(&mut self, items: &[Item], scope: &Scope) -> Result<()> {
        let items: Vec<&Item> = items
            .iter()
            .filter(|item| !paths::is_for_tests(item))
            .collect();
        let sees_root = scope.module.is_empty() || imports_whole_root(&items, scope.module);

        for item in items {
            if let Item::Mod(module) = item {
                self.read_module(module, scope)?;
                continue;
            }
            let unit = match scope.module.first() {
                Some(top_level) => {
                    self.declare_in_module(item, top_level);
                    Some(top_level.clone())
                }
                None => self.declare_in_root(item),
            };
            if let Some(unit) = unit {
                self.record_mentions(item, &unit, scope, sees_root);
            }
        }
        Ok(())
    }

    fn read_module(&mut self, declaration: &ItemMod, parent: &Scope) -> Result<()> {
        let name = declaration.ident.to_string();
        if parent.module.is_empty() {
            self.modules.entry(name.clone()).or_default();
        }
        let module = [parent.module, std::slice::from_ref(&name)].concat();
        let folder = parent.folder.join(name.trim_start_matches("r#"));
        let scope = Scope {
            module: &module,
            file: parent.file,
            folder: &folder,
        };

        if let Some((_, items)) = &declaration.content {
            return self.read_items(items, &scope);
        }
        if let Some(path) = path_attribute(declaration) {
            let file = folder_of(parent.file).join(path);
            let scope = Scope {
                file: &file,
                folder: folder_of(&file),
                ..scope
            };
            return self.read_items(&parse(&file)?, &scope);
        }

        let mut file = folder.with_extension("rs");
        if !file.exists() {
            file = folder.join("mod.rs");
        }
        let scope = Scope {
            file: &file,
            ..scope
        };
        self.read_items(&parse(&file)?, &scope)
    }

    /// Records the names that an item of the root file brings into scope, and returns its unit.
    fn declare_in_root(&mut self, item: &Item) -> Option<String> {
        for Binding { name, path } in bindings_of(item) {
            let Some(target) = from_root(&path, &[]).and_then(<[String]>::first) else {
                continue;
            };
            if name == GLOB {
                self.glob_imports.push(target.clone());
            } else {
                self.aliases.insert(name, target.clone());
            }
        }

        let name = name_of(item)?;
        let unit = match item {
            Item::Fn(_) => format!("{name}()"),
            _ => name.clone(),
        };
        // An `impl` counts as code of its type, but does not define the type's name.
        if !matches!(item, Item::Impl(_)) {
            self.root_items.insert(name, unit.clone());
        }
        Some(unit)
    }

    /// Records the names by which the root may pass on an item of the module `top_level`.
    fn declare_in_module(&mut self, item: &Item, top_level: &str) {
        if let Item::Macro(definition) = item
            && let Some(name) = &definition.ident
            && definition.attrs.iter().any(is_macro_export)
        {
            self.aliases.insert(name.to_string(), top_level.to_owned());
        }

        let names = self.modules.entry(top_level.to_owned()).or_default();
        match item {
            Item::Impl(_) => {}
            // A module's private imports are not names that the root can pass on.
            Item::Use(import) if matches!(import.vis, syn::Visibility::Inherited) => {}
            Item::Use(_) => names.extend(bindings_of(item).into_iter().map(|binding| binding.name)),
            _ => names.extend(name_of(item)),
        }
    }

    fn record_mentions(&mut self, item: &Item, unit: &str, scope: &Scope, sees_root: bool) {
        for path in paths::paths_in(item) {
            let segments = match from_root(&path, scope.module) {
                Some(segments) => segments,
                None if sees_root => &path.segments,
                None => continue,
            };
            let Some(name) = segments.first() else {
                continue;
            };
            self.mentions.push(Mention {
                unit: unit.to_owned(),
                name: name.clone(),
                is_prefix: segments.len() > 1,
                is_lone_name: path.segments.len() == 1,
                file: scope.file.to_owned(),
                line: path.line,
            });
        }
    }
}

/// The rest of `path` after its `crate`, `self` and `super` segments, if those lead from `module`
/// to the crate's root. Any other path stays inside the top-level module or leaves the crate.
fn from_root<'a>(path: &'a WrittenPath, module: &[String]) -> Option<&'a [String]> {
    let mut depth = module.len();
    let mut rest = path.segments.as_slice();
    while let Some((first, others)) = rest.split_first() {
        match first.as_str() {
            "crate" => depth = 0,
            "super" => depth = depth.saturating_sub(1),
            "self" => {}
            _ => break,
        }
        rest = others;
    }
    (depth == 0).then_some(rest)
}

/// Whether `items` hold `use crate::*` or its equivalent, after which any name may be the root's.
fn imports_whole_root(items: &[&Item], module: &[String]) -> bool {
    let mut bindings = items.iter().flat_map(|item| bindings_of(item));
    bindings.any(|binding| from_root(&binding.path, module).is_some_and(|rest| rest == [GLOB]))
}

fn bindings_of(item: &Item) -> Vec<Binding> {
    match item {
        Item::Use(import) => paths::bindings(&import.tree),
        _ => Vec::new(),
    }
}

/// The name that `item` defines, or for an `impl` the name of its type.
fn name_of(item: &Item) -> Option<String> {
    let ident = match item {
        Item::Const(item) => &item.ident,
        Item::Enum(item) => &item.ident,
        Item::Fn(item) => &item.sig.ident,
        Item::Macro(item) => item.ident.as_ref()?,
        Item::Static(item) => &item.ident,
        Item::Struct(item) => &item.ident,
        Item::Trait(item) => &item.ident,
        Item::Type(item) => &item.ident,
        Item::Union(item) => &item.ident,
        Item::Impl(item) => match &*item.self_ty {
            Type::Path(own_type) => &own_type.path.segments.last()?.ident,
            _ => return None,
        },
        _ => return None,
    };
    Some(ident.to_string())
}

fn is_macro_export(attribute: &syn::Attribute) -> bool {
    attribute.path().is_ident("macro_export")
}

/// The file that `#[path = "..."]` names.
fn path_attribute(module: &ItemMod) -> Option<String> {
    let mut attributes = module.attrs.iter();
    let attribute = attributes.find(|attribute| attribute.path().is_ident("path"))?;
    match &attribute.meta.require_name_value().ok()?.value {
        Expr::Lit(ExprLit {
            lit: Lit::Str(path),
            ..
        }) => Some(path.value()),
        _ => None,
    }
}

fn parse(file: &Path) -> Result<Vec<Item>> {
    let name = file.display();
    let text = fs::read_to_string(file).with_context(|| format!("cannot read {name}"))?;
    let syntax = syn::parse_file(&text).with_context(|| format!("cannot parse {name}"))?;
    Ok(syntax.items)
}

fn folder_of(file: &Path) -> &Path {
    file.parent().unwrap_or(file)
}
