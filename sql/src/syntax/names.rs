//! How a written name finds what it means.

use sqlparser::ast::{Ident, ObjectName};
use sqlparser::tokenizer::Span;

use super::Options;
use crate::error::{Error, Result};

/// The only catalog.
pub(crate) const CATALOG: &str = "default_catalog";
/// The only database.
pub(crate) const DATABASE: &str = "default_database";

/// The candidates that `name` means: those spelled exactly so, or else those in any letter case.
pub(crate) fn matching<T>(
    name: &str,
    candidates: impl IntoIterator<Item = T>,
    name_of: impl Fn(&T) -> &str,
) -> Vec<T> {
    let mut found: Vec<T> =
        candidates.into_iter().filter(|item| same_letters(name_of(item), name)).collect();
    if found.iter().any(|item| name_of(item) == name) {
        found.retain(|item| name_of(item) == name);
    }
    found
}

fn same_letters(a: &str, b: &str) -> bool {
    a.chars().flat_map(char::to_lowercase).eq(b.chars().flat_map(char::to_lowercase))
}

/// The position of the one name among `names` that `name` means; `kind` is what they are names of.
pub(crate) fn position<'a>(
    kind: &str,
    name: &Ident,
    names: impl IntoIterator<Item = &'a str>,
) -> Result<usize> {
    let names: Vec<&str> = names.into_iter().collect();
    match matching(&name.value, names.iter().enumerate(), |(_, name)| name)[..] {
        [(index, _)] => Ok(index),
        [] => Err(unknown(kind, name, names)),
        ref several => Err(ambiguous(kind, name, several.iter().map(|(_, name)| name.to_string()))),
    }
}

pub(crate) fn unknown<'a>(
    kind: &str,
    name: &Ident,
    known: impl IntoIterator<Item = &'a str>,
) -> Error {
    let hint = nearest(&name.value, known).map(|near| format!("; did you mean `{near}`?"));
    Error::at(name.span, format!("unknown {kind} `{}`{}", name.value, hint.unwrap_or_default()))
}

pub(crate) fn ambiguous(kind: &str, name: &Ident, meanings: impl Iterator<Item = String>) -> Error {
    let meanings: Vec<String> = meanings.map(|meaning| format!("`{meaning}`")).collect();
    let message =
        format!("{kind} `{}` is ambiguous: it could be {}", name.value, meanings.join(" or "));
    Error::at(name.span, message)
}

/// The known name that `name` is most likely a slip for.
pub(crate) fn nearest<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let name = name.to_lowercase();
    known
        .into_iter()
        .map(|known| (strsim::normalized_damerau_levenshtein(&name, &known.to_lowercase()), known))
        .filter(|(likeness, _)| *likeness >= 0.45)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, known)| known)
}

/// A table as a statement names it.
#[derive(Clone, Debug)]
pub(crate) struct TableName {
    pub name: Ident,
    /// What an `OPTIONS` hint after the name overrides.
    pub options: Options,
}

impl TableName {
    /// Drops the catalog and database, and takes the trailing strings that stand for a hint.
    pub fn new(written: &ObjectName) -> Result<Self> {
        let parts: Vec<&Ident> = written.0.iter().filter_map(|part| part.as_ident()).collect();
        let path_length = 1 + parts.iter().skip(1).take_while(|part| !is_string(part)).count();
        let Some(([qualifiers @ .., name], hint)) = parts.split_at_checked(path_length) else {
            return Err(Error::at(Span::empty(), format!("`{written}` is not a table's name")));
        };
        let mut levels = [("database", DATABASE), ("catalog", CATALOG)].into_iter();
        for qualifier in qualifiers.iter().rev() {
            let (kind, only) = levels
                .next()
                .ok_or_else(|| Error::at(qualifier.span, "this name has too many parts"))?;
            position(kind, qualifier, [only])?;
        }
        let options = hint.chunks_exact(2).map(|pair| (pair[0].clone(), pair[1].value.clone()));
        Ok(Self { name: (*name).clone(), options: options.collect() })
    }

    /// Whether this is `FROM 'clicks.json'`.
    pub fn is_path(&self) -> bool {
        is_string(&self.name)
    }
}

fn is_string(part: &Ident) -> bool {
    part.quote_style == Some('\'')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_exact_name_wins_and_another_case_must_be_unique() {
        let find = |name| position("column", &Ident::new(name), ["id", "ID", "Uri"]);
        assert_eq!(find("ID"), Ok(1));
        assert_eq!(find("uri"), Ok(2));
        assert!(find("Id").unwrap_err().message.contains("could be `id` or `ID`"));
        assert!(find("url").unwrap_err().message.contains("did you mean `Uri`?"));
    }
}
