//! Every link within the manual leads to a file and a heading that exist.

use std::fs;
use std::path::{Path, PathBuf};

use regex::Regex;

fn pages_below(folder: &Path) -> Vec<PathBuf> {
    let paths = folder.read_dir().unwrap().map(|file| file.unwrap().path());
    let pages = |path: PathBuf| match path.extension() {
        _ if path.is_dir() => pages_below(&path),
        Some(extension) if extension == "md" => vec![path],
        _ => Vec::new(),
    };
    paths.flat_map(pages).collect()
}

/// The page without its blocks of code.
fn prose(page: &Path) -> String {
    let text = fs::read_to_string(page).unwrap();
    text.split("```").step_by(2).collect()
}

/// The anchors that GitHub gives the page's headings.
fn anchors(page: &Path) -> Vec<String> {
    let anchor = |heading: &str| {
        let words = heading.trim_start_matches('#').trim().to_lowercase();
        let words = words.replace(' ', "-");
        words.replace(|c: char| !c.is_alphanumeric() && c != '-' && c != '_', "")
    };
    let text = prose(page);
    let headings = text.lines().filter(|line| line.starts_with('#'));
    headings.map(anchor).collect()
}

#[test]
fn no_link_is_broken() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let link = Regex::new(r"\]\(([^):#\s]*)#?([^):\s]*)\)").unwrap();
    let mut pages = pages_below(&root.join("docs"));
    pages.extend(["README.md", "CHANGELOG.md"].map(|name| root.join(name)));
    let (mut checked, mut broken) = (0, Vec::new());
    for page in &pages {
        for found in link.captures_iter(&prose(page)) {
            let (whole, [path, anchor]) = found.extract();
            let target = match path {
                "" => page.clone(),
                path => page.parent().unwrap().join(path),
            };
            let has_anchor = || anchor.is_empty() || anchors(&target).iter().any(|it| it == anchor);
            if !target.exists() || !has_anchor() {
                broken.push(format!("{}: {whole}", page.display()));
            }
            checked += 1;
        }
    }
    assert!(checked > 50 && broken.is_empty(), "{broken:#?}");
}
