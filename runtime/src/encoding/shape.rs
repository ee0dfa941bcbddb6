//! Describes a serde type, so that state is never read as a different one.

use std::any::type_name;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_reflection::{Samples, Tracer, TracerConfig};

use super::{CONFIG, encode};
use crate::{Error, Result};

/// How many levels of `Option`, sequence or enum are searched for skipped fields.
const PROBE_DEPTH: usize = 3;
const MAX_PROBES: usize = 2000;
const PROBE_BYTES: usize = 4096;

/// The structure of `T` as text, or an error if bincode cannot carry it.
pub fn shape_of<T: Serialize + DeserializeOwned>() -> Result<String> {
    let unsupported = |attributes: &str| {
        Error::Invalid(format!(
            "{} cannot be a key, be shuffled or be kept as state, because it uses {attributes}. \
             Map it to a plain struct first",
            type_name::<T>()
        ))
    };
    let mut tracer = Tracer::new(TracerConfig::default());
    let shape = match tracer.trace_type::<T>(&Samples::new()) {
        Err(serde_reflection::Error::NotSupported(_)) => {
            return Err(unsupported(
                "serde's `flatten`, `untagged` or `tag`, or holds a self-describing value",
            ));
        }
        // Types that validate their content, such as dates, reject the tracer's made-up values.
        Err(_) => serde_json::to_string(&(type_name::<T>(), tracer.registry_unchecked())),
        Ok((format, _)) => serde_json::to_string(&(format, tracer.registry_unchecked())),
    };
    if skips_fields::<T>() {
        return Err(unsupported("serde's `skip_serializing_if` or `skip_serializing`"));
    }
    shape.map_err(|cause| Error::Internal(cause.to_string()))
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
        assert_eq!(shape_of::<Vec<u8>>().unwrap(), shape_of::<Box<[u8]>>().unwrap());
        assert!(shape_of::<(u8, chrono::DateTime<chrono::Utc>)>().is_ok());
    }
}
