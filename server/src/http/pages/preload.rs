//! Lists all the modules that a page needs, so that the browser fetches them at once.
//!
//! There is no bundler, and left to itself a browser would find the imports one level at a time, with a round trip for
//! each. This reads only static imports as Prettier formats them. A module that it misses still loads, but later.

/// The `<link>` elements for a page's head. `read` gives the text of a module by its path below `/assets/`.
pub fn links<'a>(html: &str, read: impl Fn(&str) -> Option<&'a str>) -> String {
    let modules = modules_of(html, read);
    let mut links = String::new();
    if modules.iter().any(|module| module == "viewer.js") {
        links.push_str(r#"<link rel="preload" href="/assets/viewer_bg.wasm" as="fetch" crossorigin />"#);
    }
    for module in modules {
        links.push_str(&format!(r#"<link rel="modulepreload" href="/assets/{module}" />"#));
    }
    links
}

/// The page's scripts and all that they import, breadth first.
fn modules_of<'a>(html: &str, read: impl Fn(&str) -> Option<&'a str>) -> Vec<String> {
    let scripts =
        html.split("<script type=\"module\" src=\"/assets/").skip(1).filter_map(|rest| rest.split('"').next());
    let mut modules: Vec<String> = scripts.map(String::from).collect();
    let mut next = 0;
    while let Some(module) = modules.get(next).cloned() {
        for specifier in import_specifiers(read(&module).unwrap_or_default()) {
            let imported = resolve(&module, specifier);
            if !modules.contains(&imported) {
                modules.push(imported);
            }
        }
        next += 1;
    }
    modules
}

/// The quoted paths of a module's `import` statements. Imports of types, which are in comments, do not count.
fn import_specifiers(source: &str) -> impl Iterator<Item = &str> {
    let statements = source.lines().filter(|line| line.starts_with("import ") || line.starts_with("} from "));
    statements.filter_map(|line| line.split('"').nth(1))
}

/// The path that a relative `specifier` means in the module `importer`.
fn resolve(importer: &str, specifier: &str) -> String {
    let mut parts: Vec<_> = importer.split('/').collect();
    parts.pop();
    for part in specifier.split('/') {
        match part {
            "." => {}
            ".." => _ = parts.pop(),
            name => parts.push(name),
        }
    }
    parts.join("/")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn imports_are_followed_across_folders_and_listed_once() {
        let read = |path: &str| match path {
            "pages/a.js" => Some("import {\n  b,\n} from \"../views/b.js\";\nimport c from \"../c.js\";"),
            "views/b.js" => {
                Some("import c from \"../c.js\";\nimport \"./d.js\";\n/** @import { T } from \"./t.js\" */")
            }
            _ => None,
        };
        let html = r#"<script type="module" src="/assets/pages/a.js"></script><img src="/assets/icon.svg" />"#;
        assert_eq!(modules_of(html, read), ["pages/a.js", "views/b.js", "c.js", "views/d.js"]);
    }
}
