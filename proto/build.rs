//! Compiles the contracts in `millrace/`, without `protoc`.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo:rerun-if-changed=millrace");
    let mut files = std::fs::read_dir("millrace")?
        .map(|entry| Ok(entry?.path()))
        .collect::<std::io::Result<Vec<_>>>()?;
    files.sort();
    tonic_prost_build::configure()
        .bytes(".millrace.Part")
        .compile_fds(protox::compile(files, ["."])?)?;
    Ok(())
}
