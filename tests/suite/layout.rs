//! The source's imports: each module uses only those below it, and no files import each other.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use syn::{Item, UseTree, Visibility};

use crate::support::files_in;

type ModulePath = Vec<String>;

struct Import {
    path: ModulePath,
    is_export: bool,
}

struct Source(BTreeMap<ModulePath, Vec<Import>>);

fn paths(tree: &UseTree) -> Vec<ModulePath> {
    match tree {
        UseTree::Path(it) => paths(&it.tree)
            .into_iter()
            .map(|rest| [vec![it.ident.to_string()], rest].concat())
            .collect(),
        UseTree::Name(it) => vec![vec![it.ident.to_string()]],
        UseTree::Rename(it) => vec![vec![it.ident.to_string()]],
        UseTree::Glob(_) => vec![vec![]],
        UseTree::Group(it) => it.items.iter().flat_map(paths).collect(),
    }
}

impl Source {
    fn read() -> Self {
        let mut modules = BTreeMap::new();
        for file in files_in(Path::new("src")) {
            let name = file.to_str().unwrap();
            let Some(name) = name.strip_suffix(".rs").filter(|it| !it.contains("tests")) else {
                continue;
            };
            let module =
                name.split('/').filter(|it| !["mod", "lib"].contains(it)).map(String::from);
            let text = std::fs::read_to_string(Path::new("src").join(&file)).unwrap();
            modules.insert(ModulePath::from_iter(module), syn::parse_file(&text).unwrap().items);
        }
        let imports_of = |module: &ModulePath| {
            let mut imports = Vec::new();
            for item in &modules[module] {
                let Item::Use(item) = item else { continue };
                for written in paths(&item.tree) {
                    let is_child = modules.contains_key(&[&module[..], &written[..1]].concat());
                    if is_child || ["crate", "super", "self"].contains(&written[0].as_str()) {
                        let is_export = !matches!(item.vis, Visibility::Inherited);
                        imports.push(Import { path: absolute(module, written), is_export });
                    }
                }
            }
            imports
        };
        Self(modules.keys().map(|module| (module.clone(), imports_of(module))).collect())
    }

    /// The file that defines an item, wherever it is exported again.
    fn home<'a>(&'a self, path: &'a [String]) -> &'a [String] {
        let depth = (0..=path.len()).rfind(|&depth| self.0.contains_key(&path[..depth])).unwrap();
        let exports = self.0[&path[..depth]].iter().filter(|it| it.is_export && it.path != path);
        match exports.map(|it| &it.path).find(|it| it.last() == path.get(depth)) {
            Some(original) => self.home(original),
            None => &path[..depth],
        }
    }

    fn used_by<'a>(&'a self, module: &'a [String]) -> impl Iterator<Item = &'a [String]> {
        let imports = self.0[module].iter().filter(|it| !it.is_export);
        imports.map(|it| self.home(&it.path)).filter(move |&it| it != module)
    }

    /// The files that are in a cycle, or import from one.
    fn cyclic(&self) -> BTreeSet<&[String]> {
        let mut left: BTreeSet<&[String]> = self.0.keys().map(Vec::as_slice).collect();
        while let Some(&leaf) =
            left.iter().find(|it| self.used_by(it).all(|used| !left.contains(used)))
        {
            left.remove(leaf);
        }
        left
    }
}

fn absolute(module: &[String], written: ModulePath) -> ModulePath {
    let mut path = module.to_vec();
    for step in written {
        match step.as_str() {
            "crate" => path.clear(),
            "super" => _ = path.pop(),
            "self" => {}
            _ => path.push(step),
        }
    }
    path
}

#[test]
fn no_files_import_each_other() {
    let mut source = Source::read();
    assert_eq!(source.cyclic(), BTreeSet::new());

    let path = |text: &str| ModulePath::from_iter(text.split("::").map(String::from));
    let upward = Import { path: path("partition::Partition"), is_export: false };
    source.0.get_mut(&path("partition::queue")).unwrap().push(upward);
    assert!(source.cyclic().contains(&path("partition::queue")[..]));
}

#[test]
fn each_module_uses_only_those_below_it_in_the_map() {
    let map = std::fs::read_to_string("src/lib.rs").unwrap();
    let level = |module: &str| {
        let line = map.lines().position(|line| line.contains(&format!("`{module}`")));
        line.unwrap_or_else(|| panic!("src/lib.rs does not list {module}"))
    };
    let source = Source::read();
    for module in source.0.keys() {
        for used in source.used_by(module).filter(|used| used[0] != module[0]) {
            assert!(level(&used[0]) > level(&module[0]), "{module:?} uses {used:?}");
        }
    }
}
