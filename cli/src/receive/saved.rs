//! Reads saved OTLP JSON to its end before any of it is used.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, Write};

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;
use serde_json::{Deserializer, Value};
use turnscope::receive::{Batch, Encoding, Signal};

use super::jaeger_page;
use crate::read::Inputs;

/// Batches that are known to be whole. They wait as protobuf, which is much quicker to read
/// again, in a file that has no name.
pub(super) struct Saved {
    file: File,
    messages: Vec<(Signal, usize)>,
    /// How many files end in the middle of a message, as one does that a Collector is still writing.
    pub(super) cut_off: usize,
}

impl Saved {
    pub(super) fn read(inputs: &Inputs) -> Result<Self> {
        let mut saved = Self {
            file: tempfile::tempfile().context("cannot make a temporary file")?,
            messages: Vec::new(),
            cut_off: 0,
        };
        inputs.each_text(|text| saved.add_file(BufReader::with_capacity(256 << 10, text)))?;
        Ok(saved)
    }

    pub(super) fn each_batch(mut self, mut each: impl FnMut(Batch)) -> Result<()> {
        self.file.rewind()?;
        for (signal, length) in self.messages {
            let mut bytes = vec![0; length];
            self.file.read_exact(&mut bytes)?;
            each(
                Batch::decode(signal, Encoding::Protobuf, bytes.into())
                    .map_err(|error| anyhow!(error))?,
            );
        }
        Ok(())
    }

    /// A file holds one JSON value, or one after another. Most have one a line.
    fn add_file(&mut self, mut text: impl BufRead) -> Result<()> {
        let (mut line, mut lines_read, mut number) = (Vec::new(), 0, 0);
        while text.read_until(b'\n', &mut line)? > 0 {
            let message = line.trim_ascii();
            if !message.is_empty() {
                let Ok(batch) = decode(message) else { break };
                number += 1;
                self.add(Ok(batch), number)?;
            }
            line.clear();
            lines_read += 1;
        }
        // Blank lines stand in for those that were read, so that an error names the right line.
        let rest = io::repeat(b'\n').take(lines_read).chain(&*line).chain(text);
        for message in Deserializer::from_reader(BufReader::new(rest)).into_iter::<Box<RawValue>>()
        {
            number += 1;
            match message {
                Ok(message) => self.add(decode(message.get().as_bytes()), number)?,
                Err(error) if error.is_io() => return Err(error.into()),
                Err(error) if error.is_eof() && number > 1 => {
                    self.cut_off += 1;
                    break;
                }
                Err(error) if number > 1 || error.is_eof() => bail!("it is not JSON: {error}"),
                Err(error) => bail!(
                    "it is not JSON: {error}. A Collector's file exporter needs `format: json` and no `compression`"
                ),
            }
        }
        Ok(())
    }

    fn add(&mut self, batch: Result<Batch>, number: usize) -> Result<()> {
        let batch = batch.with_context(|| format!("in its message {number}"))?;
        ensure!(
            batch.is_whole(),
            "in its message {number}: a span is damaged. Its trace id must have 32 hex digits, its span id 16, and each field the type that OTLP gives it"
        );
        for (signal, bytes) in batch.into_protobuf() {
            self.file
                .write_all(&bytes)
                .context("cannot write a temporary file")?;
            self.messages
                .extend((!bytes.is_empty()).then_some((signal, bytes.len())));
        }
        Ok(())
    }
}

fn decode(message: &[u8]) -> Result<Batch> {
    /// The keys that tell what a message without spans or logs is.
    #[derive(Deserialize)]
    struct Other {
        data: Option<Value>,
        schema: Option<IgnoredAny>,
        #[serde(
            alias = "resourceMetrics",
            alias = "resourceSpans",
            alias = "resourceLogs",
            alias = "result"
        )]
        otlp: Option<IgnoredAny>,
    }
    let batch = Batch::decode(Signal::Traces, Encoding::Json, message.to_owned().into())
        .map_err(|error| anyhow!(error))?;
    if !batch.is_empty() || message == b"{}" {
        return Ok(batch);
    }
    match serde_json::from_slice(message) {
        Ok(Other { otlp: Some(_), .. }) | Err(_) => Ok(batch),
        Ok(Other {
            data: Some(traces), ..
        }) => decode(jaeger_page::to_otlp(&traces).to_string().as_bytes()),
        Ok(Other {
            schema: Some(_), ..
        }) => bail!("it is a row of an events file, which needs no import"),
        Ok(_) => bail!("it is not OTLP: it has no resourceSpans or resourceLogs"),
    }
}
