//! Describes a serde type, so that state is never read as a different one.

use std::any::type_name;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_reflection::{Format, Registry, Samples, Tracer, TracerConfig};

use super::spelling::Speller;
use super::{CONFIG, encode};
use crate::{Error, Result};

/// How many levels of `Option`, sequence or enum are searched for skipped fields.
const PROBE_DEPTH: usize = 3;
const MAX_PASSES: usize = 2000;
const MAX_PROBES: usize = 2000;
const PROBE_BYTES: usize = 4096;

/// The structure of `T` as text, or an error if bincode cannot carry it. The type's own name
/// counts only where tracing may have missed something.
pub fn shape_of<T: Serialize + DeserializeOwned>() -> Result<String> {
    let unsupported = |attributes: &str| {
        Error::Invalid(format!(
            "{} cannot be a key, be shuffled or be kept as state, because it uses {attributes}. \
             Map it to a plain struct first",
            type_name::<T>()
        ))
    };
    // Any other error means that the type rejected the tracer's made-up values, or holds two forms
    // of one generic type. Then its name must stand for what was not seen.
    let (outcome, containers) = trace::<T>();
    if let Err(serde_reflection::Error::NotSupported(_)) = outcome {
        return Err(unsupported(
            "serde's `flatten`, `untagged` or `tag`, or holds a self-describing value",
        ));
    }
    if skips_fields::<T>() {
        return Err(unsupported("serde's `skip_serializing_if` or `skip_serializing`"));
    }
    let mut speller = Speller::new(&containers);
    Ok(match outcome {
        Ok(format) => match speller.format(&format) {
            spelled if speller.is_recursive => format!("{} {spelled}", short_name::<T>()),
            spelled => spelled,
        },
        Err(_) => {
            let seen = containers.keys().map(|name| format!(" {name} {}", speller.named(name)));
            short_name::<T>() + &seen.collect::<String>()
        }
    })
}

/// Without modules, so that a type may move.
fn short_name<T>() -> String {
    let words = type_name::<T>().split_inclusive(['<', '(', '[', ' ', '&']);
    words.filter_map(|word| word.rsplit("::").next()).collect()
}

/// One pass sees one variant of each enum, and only names the enums that it met. So tracing starts
/// over, with as many passes as those need, until it meets no new ones.
fn trace<T: DeserializeOwned>() -> (serde_reflection::Result<Format>, Registry) {
    let (samples, mut names) = (Samples::new(), Vec::<String>::new());
    loop {
        let mut tracer = Tracer::new(plausible_values());
        let mut format = Err(serde_reflection::Error::UnknownFormat);
        for _ in 0..MAX_PASSES {
            format = tracer.trace_type_once::<T>(&samples).map(|(format, _)| format);
            let incomplete = names.iter().filter_map(|name| tracer.check_incomplete_enum(name));
            if incomplete.count() == 0 || format.is_err() {
                break;
            }
        }
        let containers = tracer.registry_unchecked();
        let known = names.len();
        names.extend(containers.keys().cloned());
        names.sort();
        names.dedup();
        if names.len() == known {
            return (format, containers);
        }
    }
}

/// Values that the commonest validating types accept: instants, UUIDs and non-zero numbers.
fn plausible_values() -> TracerConfig {
    const INSTANT: &str = "2000-01-01T00:00:00Z";
    TracerConfig::default()
        .default_borrowed_str_value(INSTANT)
        .default_string_value(INSTANT.into())
        .default_borrowed_bytes_value(&[0; 16])
        .default_u32_value(1)
        .default_u64_value(1)
}

/// Zero bytes decode to `None`, empty and 0, which are the values that get skipped; such a value
/// then encodes to less than was read. A 1 in place of a zero opens an `Option` or a sequence.
fn skips_fields<T: Serialize + DeserializeOwned>() -> bool {
    let mut probes = std::collections::VecDeque::from([Vec::<usize>::new()]);
    for _ in 0..MAX_PROBES {
        let Some(ones) = probes.pop_front() else { break };
        let mut bytes = [0; PROBE_BYTES];
        ones.iter().for_each(|&at| bytes[at] = 1);
        let Ok((value, used)) = bincode::serde::borrow_decode_from_slice::<T, _>(&bytes, CONFIG)
        else {
            continue;
        };
        let mut again = Vec::new();
        if encode(&value, &mut again).is_ok() && again.len() < used {
            return true;
        }
        if ones.len() < PROBE_DEPTH && probes.len() < MAX_PROBES {
            let next = ones.last().map_or(0, |last| last + 1);
            probes.extend((next..used).map(|at| [ones.as_slice(), &[at]].concat()));
        }
    }
    false
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use serde::Deserialize;

    use super::*;

    #[derive(Serialize, Deserialize)]
    struct Skips {
        id: u32,
        #[serde(skip_serializing_if = "Option::is_none")]
        note: Option<String>,
    }

    #[derive(Serialize, Deserialize)]
    struct Flattens {
        id: u32,
        #[serde(flatten)]
        rest: BTreeMap<String, u32>,
    }

    #[derive(Serialize, Deserialize)]
    #[serde(untagged)]
    enum Untagged {
        Number(u32),
        Text(String),
    }

    #[test]
    fn types_that_bincode_would_misread_are_refused() {
        assert!(shape_of::<Skips>().unwrap_err().to_string().contains("skip_serializing_if"));
        assert!(shape_of::<(u8, Vec<Option<Skips>>)>().is_err());
        assert!(shape_of::<Flattens>().unwrap_err().to_string().contains("flatten"));
        assert!(shape_of::<Vec<Untagged>>().is_err());
    }

    #[test]
    fn shapes_tell_types_apart() {
        assert_ne!(shape_of::<(i64, String)>().unwrap(), shape_of::<(u64, String)>().unwrap());
        assert_eq!(shape_of::<(u8, Vec<String>)>().unwrap(), "(u8, Vec<String>)");
    }

    #[derive(Serialize, Deserialize)]
    enum Tree<T> {
        Empty,
        Branch(Vec<Tree<T>>),
        Leaf { at: chrono::DateTime<chrono::Utc>, value: Option<T> },
    }

    #[test]
    fn every_variant_of_a_nested_enum_is_described() {
        let shape = shape_of::<Vec<Tree<i16>>>().unwrap();
        assert!(shape.contains("i16") && !shape.contains("shape::tests"), "{shape}");
        assert_eq!(
            shape_of::<Tree<i16>>().unwrap(),
            "Tree<i16> enum {Empty, Branch(Vec<#1>), Leaf{at: String, value: Option<i16>}}"
        );
        assert!(shape_of::<Vec<Tree<Untagged>>>().is_err());
        assert_ne!(shape_of::<Tree<Tree<i16>>>().unwrap(), shape_of::<Tree<Tree<u16>>>().unwrap());
    }
}
