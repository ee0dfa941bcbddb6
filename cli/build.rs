//! Packs the executable's relocations where the C library can read them so. Unpacked, they are
//! megabytes that every process pages in as it starts.

use std::process::Command;

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    if reads_packed_relocations() == Some(true) {
        println!("cargo::rustc-link-arg-bins=-Wl,-z,pack-relative-relocs");
    }
}

/// glibc does since 2.36, and says so with a symbol version.
fn reads_packed_relocations() -> Option<bool> {
    if std::env::var("TARGET") != std::env::var("HOST") {
        return None;
    }
    let path = Command::new("cc").arg("-print-file-name=libc.so.6").output().ok()?.stdout;
    let library = std::fs::read(str::from_utf8(&path).ok()?.trim()).ok()?;
    Some(String::from_utf8_lossy(&library).contains("GLIBC_ABI_DT_RELR"))
}
