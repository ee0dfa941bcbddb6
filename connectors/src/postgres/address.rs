//! The URLs of PostgreSQL's JDBC driver, and those of libpq.

use std::path::PathBuf;
use std::time::Duration;

use millrace_runtime::{Error, Result, did_you_mean};
use percent_encoding::percent_decode_str;
use tokio_postgres::Config;
use tokio_postgres::config::{SslMode, TargetSessionAttrs};

use super::tls::{Check, Tls};

const DEFAULT_PORT: u16 = 5432;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// A server that vanishes without closing the connection is noticed after about this long.
const SILENCE: Duration = Duration::from_secs(30);

const PARAMETERS: [&str; 12] = [
    "user",
    "password",
    "currentSchema",
    "ApplicationName",
    "options",
    "connectTimeout",
    "targetServerType",
    "ssl",
    "sslmode",
    "sslrootcert",
    "sslcert",
    "sslkey",
];
/// These only tune the JDBC driver.
const WITHOUT_EFFECT: [&str; 11] = [
    "stringtype",
    "rewritebatchedinserts",
    "preparethreshold",
    "defaultrowfetchsize",
    "tcpkeepalive",
    "sockettimeout",
    "logintimeout",
    "useunicode",
    "characterencoding",
    "autoreconnect",
    "servertimezone",
];

pub(super) struct Address {
    pub config: Config,
    pub tls: Tls,
    pub schemas: Option<String>,
}

/// No message quotes the URL, which may hold a password.
pub(super) fn parse(url: &str) -> Result<Address> {
    let malformed = || {
        Error::Invalid(
            "write the URL as jdbc:postgresql://HOST:PORT/DATABASE. No other database is supported"
                .into(),
        )
    };
    let (scheme, rest) = url.trim().split_once("://").ok_or_else(malformed)?;
    if !matches!(scheme.trim_start_matches("jdbc:"), "postgresql" | "postgres") {
        return Err(malformed());
    }
    let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
    let (authority, database) = rest.split_once('/').unwrap_or((rest, ""));
    let (user_info, hosts) = authority.rsplit_once('@').unwrap_or(("", authority));
    let decoded = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();

    let mut config = Config::new();
    config.application_name("millrace").connect_timeout(CONNECT_TIMEOUT).keepalives_idle(SILENCE);
    config.keepalives_interval(SILENCE / 3).keepalives_retries(3).tcp_user_timeout(2 * SILENCE);
    for host in hosts.split(',') {
        let (name, port) = match host.rsplit_once(':').filter(|_| !host.ends_with(']')) {
            Some((name, port)) => (name, port.parse().map_err(|_| malformed())?),
            None => (host, DEFAULT_PORT),
        };
        let name = name.trim_matches(['[', ']']);
        config.host(if name.is_empty() { "localhost".into() } else { decoded(name) }).port(port);
    }
    if !database.is_empty() {
        config.dbname(decoded(database));
    }
    match user_info.split_once(':') {
        Some((user, password)) => _ = config.user(decoded(user)).password(decoded(password)),
        None if !user_info.is_empty() => _ = config.user(decoded(user_info)),
        None => {}
    }
    let mut address = Address { config, tls: Tls::default(), schemas: None };
    let mut parameters: Vec<_> = url::form_urlencoded::parse(query.as_bytes()).collect();
    // `sslmode` has the last word over `ssl`.
    parameters.sort_by_key(|(name, _)| name == "sslmode");
    parameters.into_iter().try_for_each(|(name, value)| address.set(&name, value.into_owned()))?;
    Ok(address)
}

impl Address {
    fn set(&mut self, name: &str, value: String) -> Result<()> {
        let unfit = |expected| Error::Invalid(format!("`{name}` in the URL must be {expected}"));
        let config = &mut self.config;
        match (name.to_lowercase().replace('_', "").as_str(), value.as_str()) {
            ("user", _) => _ = config.user(value),
            ("password", _) => _ = config.password(value),
            ("currentschema", _) => self.schemas = Some(value),
            ("applicationname", _) => _ = config.application_name(value),
            ("options", _) => _ = config.options(value),
            ("connecttimeout", seconds) => match seconds.parse().map_err(|_| unfit("seconds"))? {
                0 => {}
                seconds => _ = config.connect_timeout(Duration::from_secs(seconds)),
            },
            ("targetservertype", "any") | ("ssl", "false") => {}
            ("targetservertype", "primary" | "master") => {
                config.target_session_attrs(TargetSessionAttrs::ReadWrite);
            }
            ("targetservertype", _) => return Err(unfit("any or primary")),
            ("ssl", "" | "true") | ("sslmode", "verify-full") => self.require(Check::Name),
            ("ssl", _) => return Err(unfit("true or false")),
            ("sslmode", "verify-ca") => self.require(Check::Authority),
            ("sslmode", "require") => self.require(Check::Nothing),
            ("sslmode", "allow" | "prefer") => {
                config.ssl_mode(SslMode::Prefer);
                self.tls.check = Check::Nothing;
            }
            ("sslmode", "disable") => {
                config.ssl_mode(SslMode::Disable);
                self.tls.check = Check::Nothing;
            }
            ("sslmode", _) => {
                return Err(unfit("disable, prefer, require, verify-ca or verify-full"));
            }
            ("sslrootcert", _) => self.tls.authorities = Some(PathBuf::from(value)),
            ("sslcert", _) => self.tls.certificate = Some(PathBuf::from(value)),
            ("sslkey", _) => self.tls.key = Some(PathBuf::from(value)),
            (known, _) if WITHOUT_EFFECT.contains(&known) => {}
            _ if value.is_empty() => {
                // It may be the tail of a password with a bare `&`.
                return Err(Error::Invalid("a parameter in the URL has no value".into()));
            }
            _ => {
                let nearest = did_you_mean(name, PARAMETERS);
                return Err(Error::Invalid(format!(
                    "unknown parameter `{name}` in the URL{nearest}"
                )));
            }
        }
        Ok(())
    }

    fn require(&mut self, check: Check) {
        self.config.ssl_mode(SslMode::Require);
        self.tls.check = check;
    }
}

#[cfg(test)]
mod tests {
    use tokio_postgres::config::Host;

    use super::*;

    #[test]
    fn both_kinds_of_url_are_read() {
        let jdbc =
            "jdbc:postgresql://a:1,[::1]/d%20b?sslmode=require&ssl=true&user=u&password=p%26";
        for url in [jdbc, "postgres://u:p%26@a:1,[::1]/d%20b?sslmode=require"] {
            let Address { config, tls, .. } = parse(url).unwrap();
            assert_eq!(config.get_hosts(), ["a", "::1"].map(|host| Host::Tcp(host.into())));
            assert_eq!((config.get_ports(), config.get_dbname()), (&[1, 5432][..], Some("d b")));
            assert_eq!((config.get_user(), config.get_password()), (Some("u"), Some(&b"p&"[..])));
            assert_eq!((config.get_ssl_mode(), tls.check), (SslMode::Require, Check::Nothing));
        }
    }

    #[test]
    fn a_refusal_says_why_and_hides_the_password() {
        for (url, why) in [
            ("jdbc:mysql://h/d?password=hunter2", "No other database"),
            ("postgres://u:hunter2@h:x/d", "HOST:PORT"),
            ("postgres://h/d?password=a&hunter2", "has no value"),
            ("postgres://h/d?password=hunter2&sslmod=require", "did you mean `sslmode`"),
        ] {
            let message = parse(url).err().unwrap().to_string();
            assert!(message.contains(why) && !message.contains("hunter2"), "{message}");
        }
    }
}
