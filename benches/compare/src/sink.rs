//! An OTLP collector that counts what arrives.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream, ToSocketAddrs};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use anyhow::Result;
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use prost::Message;

pub struct Sink {
    pub url: String,
    spans: Arc<AtomicU64>,
}

impl Sink {
    pub fn start(address: impl ToSocketAddrs) -> Result<Self> {
        let listener = TcpListener::bind(address)?;
        let sink = Self {
            url: format!("http://{}", listener.local_addr()?),
            spans: Arc::default(),
        };
        let spans = Arc::clone(&sink.spans);
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let spans = Arc::clone(&spans);
                std::thread::spawn(move || serve(stream, &spans));
            }
        });
        Ok(sink)
    }

    /// How many spans arrived since the last call.
    pub fn take(&self) -> u64 {
        self.spans.swap(0, SeqCst)
    }
}

fn serve(stream: TcpStream, spans: &AtomicU64) -> Result<()> {
    let mut stream = BufReader::new(stream);
    loop {
        let head = stream
            .by_ref()
            .lines()
            .map_while(Result::ok)
            .take_while(|line| !line.is_empty());
        let length = head
            .filter_map(|line| {
                line.to_ascii_lowercase()
                    .strip_prefix("content-length:")?
                    .trim()
                    .parse()
                    .ok()
            })
            .last();
        let Some(length) = length else { return Ok(()) };
        let mut body = vec![0; length];
        stream.read_exact(&mut body)?;
        let request = ExportTraceServiceRequest::decode(&*body)?;
        let scopes = request
            .resource_spans
            .iter()
            .flat_map(|resource| &resource.scope_spans);
        spans.fetch_add(scopes.map(|scope| scope.spans.len() as u64).sum(), SeqCst);
        stream.get_mut().write_all(
            b"HTTP/1.1 200 OK\r\ncontent-type: application/x-protobuf\r\ncontent-length: 0\r\n\r\n",
        )?;
    }
}
