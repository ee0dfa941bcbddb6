//! `millrace certificates`.

use std::fs::OpenOptions;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, SystemTime};

use millrace_runtime::cluster::Tls;
use millrace_runtime::{Error, IoContext, Result};
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa,
    KeyPair, KeyUsagePurpose,
};

use crate::text;

const DAY: Duration = Duration::from_secs(24 * 60 * 60);
const FILES: [&str; 3] = [Tls::CA_FILE, Tls::CERTIFICATE_FILE, Tls::KEY_FILE];
const LOCAL_NAMES: [&str; 3] = ["localhost", "127.0.0.1", "::1"];

#[derive(clap::Args)]
pub struct Args {
    /// The folder to write ca.crt, tls.crt and tls.key to
    #[arg(value_name = "DIR")]
    folder: PathBuf,
    /// A further name or address, by which browsers and REST clients reach the job managers
    #[arg(long, value_name = "HOST")]
    host: Vec<String>,
    /// How long the certificates are valid
    #[arg(long, value_name = "N", default_value_t = 3650, value_parser = clap::value_parser!(u32).range(1..=36500))]
    days: u32,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let paths = FILES.map(|file| args.folder.join(file));
    if let Some(path) = paths.iter().find(|path| path.exists()) {
        let path = path.display();
        return Err(Error::Invalid(format!("{path} exists already. Choose another folder")));
    }
    let contents = generate(args)
        .map_err(|cause| Error::Invalid(format!("cannot make the certificates: {cause}")))?;
    std::fs::create_dir_all(&args.folder).or_cannot("create", &args.folder)?;
    for (path, content) in paths.iter().zip(contents) {
        let mode = if path.ends_with(Tls::KEY_FILE) { 0o600 } else { 0o644 };
        let file = OpenOptions::new().write(true).create_new(true).mode(mode).open(path);
        file.and_then(|mut file| file.write_all(content.as_bytes())).or_cannot("write", path)?;
    }
    text::print(format!(
        "Wrote certificates to {}.\nCopy the folder to each server and its ca.crt to each client, \
         and name it with --tls-dir.",
        args.folder.display()
    ))
}

/// The contents of [`FILES`]. The authority's key is dropped, so it can sign nothing else.
fn generate(args: &Args) -> Result<[String; 3], rcgen::Error> {
    let named = |common_name: &str, names: Vec<String>| {
        let mut params = CertificateParams::new(names)?;
        params.distinguished_name.push(DnType::CommonName, common_name);
        // Hosts' clocks differ.
        params.not_before = (SystemTime::now() - DAY).into();
        params.not_after = (SystemTime::now() + DAY * args.days).into();
        Ok::<_, rcgen::Error>(params)
    };
    let mut authority = named("Millrace cluster authority", Vec::new())?;
    authority.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    authority.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?;

    let names = [Tls::SERVER_NAME].into_iter().chain(LOCAL_NAMES).map(String::from);
    let mut server = named(Tls::SERVER_NAME, names.chain(args.host.clone()).collect())?;
    server.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    server.use_authority_key_identifier_extension = true;
    let key = KeyPair::generate()?;
    Ok([authority.pem(), server.signed_by(&key, &authority)?.pem(), key.serialize_pem()])
}
