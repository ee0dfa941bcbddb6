//! A mark in every job's executable, by which it is recognised without being run.

use std::env::consts::{ARCH, OS};
use std::fs::File;
use std::io::Read;
use std::path::Path;

use millrace_proto::PROTOCOL_VERSION;

use crate::{Error, IoContext, Result};

/// A marker is this, the protocol version, the platform, zeros, and this again. Every release
/// must keep that layout.
const FENCE: &[u8] = b"\0Millrace job\0";
const LENGTH: usize = 80;
const BLOCK_BYTES: u64 = 256 << 10;

static MARKER: [u8; LENGTH] = marker(PROTOCOL_VERSION);

const fn marker(version: u32) -> [u8; LENGTH] {
    let parts = [FENCE, &version.to_be_bytes(), ARCH.as_bytes(), b"-", OS.as_bytes()];
    let mut bytes = [0; LENGTH];
    let (mut rest, end) = bytes.split_at_mut(LENGTH - FENCE.len());
    end.copy_from_slice(FENCE);
    let mut index = 0;
    while index < parts.len() {
        let (field, after) = rest.split_at_mut(parts[index].len());
        field.copy_from_slice(parts[index]);
        (rest, index) = (after, index + 1);
    }
    bytes
}

/// Stops the linker from discarding the marker.
pub(super) fn keep() {
    std::hint::black_box(&MARKER);
}

/// The platform of this process, such as `x86_64-linux`.
pub fn platform() -> String {
    format!("{ARCH}-{OS}")
}

/// Checks that a file is a job that can work with this release, and returns its platform.
pub fn inspect(path: &Path) -> Result<String> {
    let found = File::open(path).and_then(find).or_cannot("read", path)?;
    match found {
        Some((PROTOCOL_VERSION, platform)) => Ok(platform),
        Some((version, _)) => Err(Error::Invalid(format!(
            "{} speaks protocol version {version}, and this Millrace {PROTOCOL_VERSION}. Build the \
             job with the cluster's release of the `millrace` crate",
            path.display()
        ))),
        None => Err(Error::Invalid(format!(
            "{} is not a Millrace job. Submit an executable whose `main` calls `millrace::run`, \
             or run a SQL script with `millrace sql FILE --cluster URL`",
            path.display()
        ))),
    }
}

fn find(mut content: impl Read) -> std::io::Result<Option<(u32, String)>> {
    let mut window = Vec::new();
    while content.by_ref().take(BLOCK_BYTES).read_to_end(&mut window)? > 0 {
        let found = memchr::memmem::find_iter(&window, FENCE).find_map(|at| parse(&window[at..]));
        if found.is_some() {
            return Ok(found);
        }
        window.drain(..window.len().saturating_sub(LENGTH));
    }
    Ok(None)
}

fn parse(bytes: &[u8]) -> Option<(u32, String)> {
    let fields = bytes.get(..LENGTH)?.strip_prefix(FENCE)?.strip_suffix(FENCE)?;
    let (version, platform) = fields.split_first_chunk()?;
    let platform = str::from_utf8(platform).ok()?.trim_end_matches('\0');
    Some((u32::from_be_bytes(*version), platform.to_owned()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn inspect_bytes(parts: &[&[u8]]) -> Result<String> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, parts.concat()).unwrap();
        inspect(file.path())
    }

    #[test]
    fn a_marker_is_found_across_blocks_and_after_a_lone_fence() {
        let padding = vec![7; BLOCK_BYTES as usize - LENGTH / 2];
        assert_eq!(inspect_bytes(&[FENCE, &padding, &MARKER]).unwrap(), platform());
    }

    #[test]
    fn other_files_and_other_versions_are_refused() {
        let refusal = |bytes: &[u8]| inspect_bytes(&[bytes]).unwrap_err().to_string();
        assert!(refusal(b"").contains("is not a Millrace job"));
        assert!(refusal(&MARKER[..LENGTH - 1]).contains("is not a Millrace job"));
        assert!(refusal(&marker(900)).contains("protocol version 900"));
    }
}
