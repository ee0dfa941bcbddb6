//! Takes apart the records into which the Kinesis Producer Library packs several.

use bytes::Bytes;
use prost::Message;

const MAGIC: [u8; 4] = [0xF3, 0x89, 0x9A, 0xC2];
/// An MD5 digest ends the record.
const DIGEST_BYTES: usize = 16;

#[derive(Message)]
struct Aggregate {
    #[prost(string, repeated, tag = "1")]
    partition_keys: Vec<String>,
    #[prost(message, repeated, tag = "3")]
    parts: Vec<Part>,
}

#[derive(Message)]
struct Part {
    #[prost(uint64, tag = "1")]
    partition_key: u64,
    #[prost(bytes = "bytes", tag = "3")]
    data: Bytes,
}

/// The partition key and data of each record in `data`, unless it is an ordinary record.
pub(super) fn parts(data: &Bytes) -> Option<Vec<(String, Bytes)>> {
    let end = MAGIC.len() + data.strip_prefix(&MAGIC)?.len().checked_sub(DIGEST_BYTES)?;
    let Aggregate { partition_keys, parts } =
        Aggregate::decode(data.slice(MAGIC.len()..end)).ok()?;
    let with_key =
        |part: Part| Some((partition_keys.get(part.partition_key as usize)?.clone(), part.data));
    parts.into_iter().map(with_key).collect::<Option<Vec<_>>>().filter(|parts| !parts.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_aggregate_is_taken_apart() {
        let body = b"\x0a\x01k\x0a\x01l\x1a\x05\x08\x01\x1a\x01a\x1a\x05\x08\x00\x1a\x01b";
        let record = Bytes::from([&MAGIC[..], body, &[0; DIGEST_BYTES]].concat());
        assert_eq!(parts(&record).unwrap(), [("l".into(), "a".into()), ("k".into(), "b".into())]);
        for other in [record.slice(1..), record.slice(..10), record.slice(..record.len() - 1)] {
            assert_eq!(parts(&other), None);
        }
    }
}
