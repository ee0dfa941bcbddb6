//! Keeps credentials that are written into a script out of whatever quotes it.

use std::sync::LazyLock;

use regex::Regex;

/// What makes an option's name that of a credential.
const SECRET_NAME: &str = "(?:pass?w|secret|credential|jaas|token|user-info|api-?key|\
                           access[.-]?key|key.pem|keystore.key)[\\w.-]*";
const MASK: &str = "******";

/// In each, the first group is a credential: an option's value, and a password within a URL. Wrong
/// quotes count too, since those are what an error points at.
static PLACES: LazyLock<Vec<Regex>> = LazyLock::new(|| {
    let after_name = [
        r#"(?:'\s*=?|["`]?\s*=)\s*'((?:[^']|'')+)"#,
        r#"['"`]?\s*=\s*"([^"]+)"#,
        r#"'\s*=\s*([^'"\s,)]+)"#,
    ];
    let options = after_name.map(|rest| format!("(?i){SECRET_NAME}{rest}"));
    // A password may hold what separates URLs, or slashes; with both, it is another URL.
    let in_url = [r"://[^:/@'\s]*:([^'\s;,]+|[^'\s/]+)@", r"(?i)[?&;]\w*password=([^&'\s]+)"];
    options.iter().map(String::as_str).chain(in_url).filter_map(|it| Regex::new(it).ok()).collect()
});

/// The credentials in `text`, which are slices of it.
pub(crate) fn secrets(text: &str) -> impl Iterator<Item = regex::Match<'_>> {
    PLACES.iter().flat_map(|place| place.captures_iter(text)).filter_map(|found| found.get(1))
}

/// `text` with a star for each character of a credential, so that lines and columns stay.
pub(crate) fn starred(text: &str) -> String {
    let mut is_secret = vec![false; text.len()];
    secrets(text).for_each(|secret| is_secret[secret.range()].fill(true));
    let shown = |(at, letter)| if is_secret[at] && letter != '\n' { '*' } else { letter };
    text.char_indices().map(shown).collect()
}

/// An option's or a setting's value as it may be shown.
pub(crate) fn shown(key: &str, value: &str) -> String {
    match secrets(&format!("{key}' 'x")).next() {
        Some(_) => MASK.into(),
        None => starred(value),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_are_masked_and_nothing_else() {
        assert_eq!(shown("properties.sasl.jaas.config", "a"), MASK);
        assert_eq!(shown("properties.ssl.keystore.key", "a"), MASK);
        assert_eq!(shown("hosts", "x://a:1;x://me:p,s;s@b:1"), "x://a:1;x://me:*****@b:1");
        assert_eq!(shown("pasword", "a"), MASK);
        assert_eq!(shown("url", "x://h?password="), "x://h?password=");
        assert_eq!(shown("key.fields", "token"), "token");
        assert_eq!(
            shown("url", "x://me:p@ss@h:1/d?Password=abc&b=1"),
            "x://me:****@h:1/d?Password=***&b=1"
        );
        assert_eq!(
            starred("'username' = 'me', 'password' = 'it''s\né', 'a' = 'b'"),
            "'username' = 'me', 'password' = '*****\n*', 'a' = 'b'"
        );
    }

    #[test]
    fn an_error_does_not_quote_a_password() {
        for options in [
            "'password' = 'hunter2', 'a' 'b'",
            "'password' 'hunter2'",
            "'password' = \"hunter2\"",
            "'password' = hunter2",
            "\"password\" = \"hunter2\"",
            "password = 'hunter2'",
        ] {
            let script = format!("CREATE TABLE t (a INT) WITH ({options})");
            let message = crate::parse(&script).err().unwrap().render(&script);
            assert!(message.contains("password") && !message.contains("hunter2"), "{message}");
        }
    }
}
