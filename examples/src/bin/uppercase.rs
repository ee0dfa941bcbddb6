//! `uppercase INPUT OUTPUT`: copies a text file in upper case, with a source and a sink of its own.

use std::fs::{File, canonicalize};
use std::io::{BufRead, BufReader, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use millrace::{Emitter, Result, SinkContext, SinkWriter, sink_fn, source_fn};

fn read_lines(path: &Path, out: &mut Emitter<String>) -> Result<()> {
    for (number, line) in (1..).zip(BufReader::new(File::open(path)?).lines()) {
        out.emit(line.map_err(|cause| format!("{}, line {number}: {cause}", path.display()))?)?;
    }
    Ok(())
}

struct LineFile(BufWriter<File>);

impl LineFile {
    fn open(path: &Path, context: &SinkContext) -> Result<Self> {
        if context.parallelism > 1 {
            return Err("one file takes one writer. Run the job at parallelism 1".into());
        }
        let file = File::create(path).map_err(|cause| format!("{}: {cause}", path.display()))?;
        Ok(Self(BufWriter::new(file)))
    }
}

impl SinkWriter<String> for LineFile {
    fn write(&mut self, line: String) -> Result<()> {
        Ok(writeln!(self.0, "{line}")?)
    }

    fn flush(&mut self) -> Result<()> {
        Ok(self.0.flush()?)
    }
}

fn main() -> ExitCode {
    millrace::run("uppercase", |job| {
        let (input, output): (PathBuf, PathBuf) = (job.next_arg("INPUT")?, job.next_arg("OUTPUT")?);
        input.metadata().map_err(|cause| format!("{}: {cause}", input.display()))?;
        if canonicalize(&input).is_ok_and(|input| canonicalize(&output).ok() == Some(input)) {
            return Err("OUTPUT would overwrite INPUT. Name another file".into());
        }
        job.set("parallelism.default", 1)?;
        // The source cannot replay, so no restart goes on half-way and the sink may start afresh.
        job.source("lines", source_fn(move |out| read_lines(&input, out)))
            .map(|line| line.to_uppercase())
            .sink("file", sink_fn(move |context| LineFile::open(&output, context)));
        Ok(())
    })
}
