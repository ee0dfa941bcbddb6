//! Drives a decoder as a source does.

use millrace_runtime::BadRow;

use crate::format::{Block, Decoder};

/// The batches and the bad rows of an input that arrives `step` bytes at a time.
pub fn read<R>(
    decoder: &mut dyn Decoder<R>,
    input: &[u8],
    step: usize,
) -> Result<(Vec<R>, Vec<BadRow>), String> {
    let (mut at, mut end, mut line) = (0, 0_usize, 1);
    let (mut batches, mut bad) = (Vec::new(), Vec::new());
    loop {
        end = end.saturating_add(step).min(input.len());
        let (bytes, at_end) = (&input[at..end], end == input.len());
        let block = Block { line, at_start: at == 0, at_end, max_rows: 7, ..Block::whole(bytes) };
        let progress = decoder.read(block).map_err(|fault| fault.to_string())?;
        (at, line) = (at + progress.bytes, line + progress.lines);
        bad.extend(
            progress.bad.map(|row| row.flaw.at("", format!("line {}", row.line), &bytes[row.raw])),
        );
        batches.push(decoder.take().unwrap());
        if at == input.len() {
            bad.extend(decoder.end().err().map(|flaw| flaw.at("", format!("line {line}"), &[])));
            return Ok((batches, bad));
        }
        assert!(progress.bytes > 0 || !at_end, "the decoder is stuck at {at}");
    }
}

/// The batches, or the message about the first bad row.
pub fn read_strictly<R>(
    decoder: &mut dyn Decoder<R>,
    input: &[u8],
    step: usize,
) -> Result<Vec<R>, String> {
    let (batches, bad) = read(decoder, input, step)?;
    bad.first().map_or(Ok(batches), |row| Err(row.to_string()))
}
