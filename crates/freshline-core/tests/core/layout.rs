//! No modules import each other in a circle: neither the files of a folder, nor the folders beside each other.
//!
//! This reads the paths in the source text. A re-export is no import, and a path through one leads to the module
//! that defines the item. Test code is left out.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

/// A module, or an item in one, by its path from the crate's root.
type Name = Vec<String>;

#[derive(Default)]
struct Crate {
    sources: BTreeMap<Name, String>,
    /// What each name that a `use` brings into a module stands for.
    aliases: BTreeMap<Name, Name>,
    /// The paths that each module mentions.
    mentions: Vec<(Name, Name)>,
}

impl Crate {
    fn read(name: &str) -> Self {
        let mut sources = BTreeMap::new();
        read_folder(
            &Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(name).join("src"),
            &[],
            &mut sources,
        );
        Self::new(sources)
    }

    fn new(sources: BTreeMap<Name, String>) -> Self {
        let mut this = Self { sources: sources.clone(), ..Self::default() };
        sources.iter().for_each(|(module, text)| this.scan(module, text));
        this
    }

    fn scan(&mut self, module: &Name, text: &str) {
        let tokens = tokens(text);
        for at in 0..tokens.len() {
            let (before, mut rest) = tokens.split_at(at);
            let is_ours = matches!(rest[0], "crate" | "super" | "self")
                || self.sources.contains_key(&join(module, rest[0]));
            if !is_ours || rest.get(1) != Some(&"::") || before.last() == Some(&"::") {
                continue;
            }
            let is_re_export = matches!(before, [.., "pub" | ")", "use"]);
            for path in paths(module.clone(), &mut rest) {
                if let (Some(&"use"), Some(last)) = (before.last(), path.last()) {
                    self.aliases.insert(join(module, last), path.clone());
                }
                if !is_re_export {
                    self.mentions.push((module.clone(), path));
                }
            }
        }
    }

    /// The module that defines what `path` names.
    fn home(&self, path: &[String]) -> Name {
        let Some(end) = (1..=path.len()).find(|end| !self.sources.contains_key(&path[..*end])) else {
            return path.to_vec();
        };
        match self.aliases.get(&path[..end]).filter(|target| **target != path[..end]) {
            Some(target) => self.home(&[target, &path[end..]].concat()),
            None => path[..end - 1].to_vec(),
        }
    }

    /// Every import that is part of a circle, as one between neighbours in a folder.
    fn circles(&self) -> Vec<String> {
        let mut imports = BTreeSet::new();
        for (from, path) in &self.mentions {
            let to = self.home(path);
            let shared = from.iter().zip(&to).take_while(|(one, other)| one == other).count();
            let neighbour = |name: &Name| name[..name.len().min(shared + 1)].join("::");
            if *from != to {
                // The depth tells a folder beside its neighbours from its own file beside its children.
                imports.insert((shared, neighbour(from), neighbour(&to)));
            }
        }
        // An import is peeled off while nothing leads into it or out of it. What remains goes round.
        loop {
            let all = imports.clone();
            imports.retain(|(depth, from, to)| {
                all.iter().any(|it| it.0 == *depth && it.1 == *to)
                    && all.iter().any(|it| it.0 == *depth && it.2 == *from)
            });
            if imports.len() == all.len() {
                return imports.iter().map(|(_, from, to)| format!("{from} -> {to}")).collect();
            }
        }
    }
}

fn join(module: &[String], name: &str) -> Name {
    [module, &[name.to_owned()]].concat()
}

fn read_folder(folder: &Path, module: &[String], sources: &mut BTreeMap<Name, String>) {
    for path in std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        let name = match path.file_stem().unwrap().to_str().unwrap() {
            "tests" | "testing" => continue,
            "lib" | "mod" => module.to_vec(),
            stem => join(module, stem),
        };
        if path.is_dir() {
            read_folder(&path, &name, sources);
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            sources.insert(name, std::fs::read_to_string(&path).unwrap());
        }
    }
}

/// Words, `::` and single other characters, without comments and without the tests at the end of a file.
fn tokens(text: &str) -> Vec<&str> {
    let mut tokens = Vec::new();
    for line in text.lines().take_while(|line| *line != "mod tests {") {
        let mut rest = line.trim_start();
        while let Some(first) = rest.chars().next().filter(|_| !rest.starts_with("//")) {
            let word = rest.find(|each: char| !each.is_alphanumeric() && each != '_').unwrap_or(rest.len());
            let (token, after) =
                rest.split_at(if rest.starts_with("::") { 2 } else { word.max(first.len_utf8()) });
            tokens.push(token);
            rest = after.trim_start();
        }
    }
    tokens
}

/// Takes one path from the front of `tokens`, or the several of `a::{b, c}`.
fn paths(mut path: Name, tokens: &mut &[&str]) -> Vec<Name> {
    while let Some(token) = tokens.split_off_first() {
        match *token {
            "crate" => path.clear(),
            "super" => drop(path.pop()),
            "self" => {}
            "{" => {
                let mut all = Vec::new();
                while tokens[0] != "}" {
                    all.extend(paths(path.clone(), tokens));
                    let end = tokens.iter().position(|token| matches!(*token, "," | "}")).unwrap();
                    *tokens = &tokens[end + usize::from(tokens[end] == ",")..];
                }
                tokens.split_off_first();
                return all;
            }
            name => path.push(name.to_owned()),
        }
        let ["::", rest @ ..] = tokens else { break };
        *tokens = rest;
    }
    vec![path]
}

#[test]
fn the_cores_modules_form_no_circle() {
    assert_eq!(Crate::read("freshline-core").circles(), [""; 0]);
}

#[test]
fn the_sql_crates_modules_form_no_circle() {
    assert_eq!(Crate::read("freshline-sql").circles(), [""; 0]);
}

#[test]
fn a_circle_is_found_between_files_between_folders_and_through_a_re_export() {
    let circles = |last: &str| {
        let files = [
            ("", "pub use a::A;"),
            ("a", "pub use one::A;"),
            ("a one", "use super::{two::{self, Two}}; fn f() { crate::b::g() }"),
            ("a two", if last.contains("super") { last } else { "" }),
            ("b", if last.contains("super") { "" } else { last }),
        ];
        let source = |(name, text): (&str, &str)| {
            (name.split_whitespace().map(String::from).collect(), text.to_owned())
        };
        Crate::new(files.map(source).into()).circles()
    };
    assert_eq!(circles("// crate::A"), [""; 0]);
    assert_eq!(circles("use crate::A;"), ["a -> b", "b -> a"]);
    assert_eq!(circles("use super::A;"), ["a::one -> a::two", "a::two -> a::one"]);
}
