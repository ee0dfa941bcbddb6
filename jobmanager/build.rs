//! Lists the files under `dashboard/`, so that they are part of the executable.

use std::fmt::Write;
use std::path::{Path, PathBuf};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo:rerun-if-changed=dashboard");
    let root = Path::new("dashboard");
    let mut table = String::new();
    for path in files_under(root)? {
        // Clones that share a build cache share this listing, so it names none of them.
        let file = format!(r#"concat!(env!("CARGO_MANIFEST_DIR"), "/", {path:?})"#);
        writeln!(table, "({:?}, include_bytes!({file})),", path.strip_prefix(root)?)?;
    }
    let listing = Path::new(&std::env::var("OUT_DIR")?).join("dashboard.rs");
    Ok(std::fs::write(listing, format!("&[{table}]"))?)
}

fn files_under(folder: &Path) -> std::io::Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in std::fs::read_dir(folder)? {
        let path = entry?.path();
        files.extend(if path.is_dir() { files_under(&path)? } else { vec![path] });
    }
    files.sort();
    Ok(files)
}
