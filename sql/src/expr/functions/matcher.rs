//! Java's regular expressions, run by the `regex` crate.

use regex::{CaptureLocations, Regex};
use regex_syntax::hir::{Hir, HirKind};

use crate::expr::binding::Outcome;

/// A regular expression, with room for the groups of one match.
pub(super) struct Matcher {
    pub regex: Regex,
    pub groups: CaptureLocations,
    replaced: String,
    /// For a group at fixed distances from both ends of a match: its number, and those distances.
    /// Finding only the match is several times faster than finding its groups.
    inset: Vec<(i64, usize, usize)>,
}

impl Matcher {
    pub fn new(java: &str) -> Outcome<Self> {
        let pattern = from_java(java);
        let regex = Regex::new(&pattern).map_err(|error| {
            let error = error.to_string();
            let why = error.lines().last().unwrap_or_default().trim_start_matches("error: ");
            format!("the regular expression '{java}' cannot be used: {why}")
        })?;
        let mut inset = vec![(0, 0, 0)];
        inset.extend(regex_syntax::parse(&pattern).iter().flat_map(inset_groups));
        Ok(Self { groups: regex.capture_locations(), regex, replaced: String::new(), inset })
    }

    /// As in Java, an empty match may directly follow another match.
    pub fn replace_all(&mut self, text: &str, replacement: &str) -> &str {
        self.replaced.clear();
        let (mut copied, mut from) = (0, Some(0));
        while let Some(found) = from.and_then(|from| self.regex.find_at(text, from)) {
            self.replaced.extend([&text[copied..found.start()], replacement]);
            copied = found.end();
            let next_character = text[copied..].chars().next().map(|next| copied + next.len_utf8());
            from = if found.is_empty() { next_character } else { Some(copied) };
        }
        self.replaced.push_str(&text[copied..]);
        &self.replaced
    }

    pub fn group<'a>(&mut self, text: &'a str, number: i64) -> Option<&'a str> {
        if let Some((_, before, after)) = self.inset.iter().find(|(group, ..)| *group == number) {
            let found = self.regex.find(text)?;
            return text.get(found.start() + before..found.end() - after);
        }
        self.regex.captures_read(&mut self.groups, text)?;
        let (start, end) = self.groups.get(number.try_into().ok()?)?;
        text.get(start..end)
    }
}

fn inset_groups(pattern: &Hir) -> Vec<(i64, usize, usize)> {
    let parts = match pattern.kind() {
        HirKind::Concat(parts) => parts.as_slice(),
        _ => std::slice::from_ref(pattern),
    };
    let fixed_length = |part: &Hir| {
        let properties = part.properties();
        properties.minimum_len().filter(|least| Some(*least) == properties.maximum_len())
    };
    let length = |parts: &[Hir]| parts.iter().map(fixed_length).sum::<Option<usize>>();
    let inset = |(at, part): (usize, &Hir)| match part.kind() {
        HirKind::Capture(group) => {
            Some((group.index.into(), length(&parts[..at])?, length(&parts[at + 1..])?))
        }
        _ => None,
    };
    parts.iter().enumerate().filter_map(inset).collect()
}

/// Spells a Java expression for the `regex` crate: `\d`, `\s`, `\w` and `\p{Alpha}` are ASCII in Java.
fn from_java(java: &str) -> String {
    let mut out = String::with_capacity(java.len());
    let mut rest = java;
    while let Some((plain, escaped)) = rest.split_once('\\') {
        out.push_str(plain);
        let mut characters = escaped.chars();
        let letter = characters.next();
        rest = characters.as_str();
        match letter {
            Some('d') => out.push_str("[0-9]"),
            Some('D') => out.push_str("[^0-9]"),
            Some('s') => out.push_str("[[:space:]]"),
            Some('S') => out.push_str("[[:^space:]]"),
            Some('w') => out.push_str("[[:word:]]"),
            Some('W') => out.push_str("[[:^word:]]"),
            Some('p' | 'P') if let Some((class, after)) = posix_class(rest) => {
                out.extend(["[[:", if letter == Some('P') { "^" } else { "" }, class, ":]]"]);
                rest = after;
            }
            Some('Q') => {
                let quoted;
                (quoted, rest) = rest.split_once("\\E").unwrap_or((rest, ""));
                out.push_str(&regex::escape(quoted));
            }
            Some(plain) if plain == '<' || plain == '>' || !plain.is_ascii() => out.push(plain),
            other => out.extend(['\\'].into_iter().chain(other)),
        }
    }
    out + rest
}

/// The class that `{Alpha}…` names, and what follows it.
fn posix_class(text: &str) -> Option<(&'static str, &str)> {
    let (name, rest) = text.strip_prefix('{')?.split_once('}')?;
    let mut classes =
        "alnum alpha ascii blank cntrl digit graph lower print punct space upper xdigit".split(' ');
    Some((classes.find(|class| class.eq_ignore_ascii_case(name))?, rest))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_group_cut_from_the_match_is_the_one_that_is_captured() {
        let patterns =
            ["[?&]id=([^&]*)", "(a+)b$", r"\bé(.)(b?)", ".(b+)", "(a)|(b)", "a(b)?", "(?i)k(a*?)b"];
        for pattern in patterns {
            let mut matcher = Matcher::new(pattern).unwrap();
            for text in ["", "x?id=7&id=8", "aab", "é세b", "세bb", "b", "a", "\u{212a}aab"] {
                for group in 0..3 {
                    let captured = matcher.regex.captures(text).and_then(|all| all.get(group));
                    let captured = captured.map(|found| found.as_str());
                    assert_eq!(matcher.group(text, group as i64), captured, "{pattern} in {text}");
                }
            }
        }
    }
}
