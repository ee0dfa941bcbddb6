//! TLS, in each `sslmode`.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

use super::Database;
use crate::harness::eventually;

fn authority(name: &str) -> CertifiedIssuer<'static, KeyPair> {
    let mut params = CertificateParams::default();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.distinguished_name.push(DnType::CommonName, name);
    CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap()
}

#[test]
fn each_mode_checks_what_it_says() {
    let database = Database::with(
        "CREATE VIEW own AS SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()",
    );
    let select = |host: &str, parameters: &str| {
        let url = database.url().replace("127.0.0.1", host);
        database.run(&format!(
            "CREATE TABLE own (ssl BOOLEAN) WITH (@own@, 'url' = '{url}?{parameters}'); SELECT * FROM own;"
        ))
    };
    select("localhost", "sslmode=require").failed(&["server does not support TLS"]);

    let (ours, key) = (authority("ours"), KeyPair::generate().unwrap());
    let params = CertificateParams::new(["localhost".to_owned()]).unwrap();
    let certificate = params.signed_by(&key, &ours).unwrap();
    let folder = database.server.folder().join("data");
    for (name, pem) in [("server.crt", certificate.pem()), ("server.key", key.serialize_pem())] {
        fs::write(folder.join(name), pem).unwrap();
        fs::set_permissions(folder.join(name), fs::Permissions::from_mode(0o600)).unwrap();
        chown(folder.join(name), Some(folder.metadata().unwrap().uid()), None).unwrap();
    }
    fs::write(database.sandbox.path("ours.pem"), ours.pem()).unwrap();
    fs::write(database.sandbox.path("other.pem"), authority("other").pem()).unwrap();
    database.psql("ALTER SYSTEM SET ssl = on; SELECT pg_reload_conf()");
    eventually("TLS", || (database.psql("TABLE own") == ["t"]).then_some(()));

    for (host, parameters, outcome) in [
        ("127.0.0.1", "", Some(true)),
        ("127.0.0.1", "sslmode=disable", Some(false)),
        ("127.0.0.1", "sslmode=require", Some(true)),
        ("127.0.0.1", "sslmode=verify-ca&sslrootcert=ours.pem", Some(true)),
        ("localhost", "sslmode=verify-full&sslrootcert=ours.pem", Some(true)),
        ("127.0.0.1", "sslmode=verify-full&sslrootcert=ours.pem", None),
        ("localhost", "sslmode=require&sslrootcert=other.pem", None),
        ("localhost", "ssl=true", None),
    ] {
        match outcome {
            Some(is_encrypted) => assert_eq!(select(host, parameters).json()["ssl"], is_encrypted),
            None => _ = select(host, parameters).failed(&["certificate"]),
        }
    }
}
