//! Enough HTTP/1.1 for the mock model, with bodies split at seeded random bytes.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpStream;

use serde_json::Value;

pub(super) struct Request {
    pub method: String,
    pub path: String,
    pub headers: BTreeMap<String, String>,
    pub body: Vec<u8>,
}

pub(super) struct Response {
    pub status: u16,
    pub content_type: &'static str,
    pub body: Vec<u8>,
    pub chunked: bool,
    /// Whether the connection closes before the body's end.
    pub disconnect: bool,
    pub seed: u64,
}

impl Response {
    pub fn new(status: u16, content_type: &'static str, body: Vec<u8>) -> Self {
        Self {
            status,
            content_type,
            body,
            chunked: false,
            disconnect: false,
            seed: 0,
        }
    }

    pub fn json(status: u16, body: &Value) -> Self {
        Self::new(status, "application/json", body.to_string().into())
    }
}

pub(super) fn serve(mut tcp: &TcpStream, answer: impl Fn(Request) -> Response) -> io::Result<()> {
    tcp.set_nodelay(true)?;
    let mut reader = BufReader::new(tcp);
    loop {
        let request = read_request(&mut reader)?;
        let head_only = request.method == "HEAD";
        let mut response = answer(request);
        if head_only {
            response.body.clear();
        }
        write_response(&mut tcp, &response)?;
        if response.disconnect {
            return Ok(());
        }
    }
}

fn read_line(reader: &mut impl BufRead) -> io::Result<String> {
    let mut line = String::new();
    if reader.read_line(&mut line)? == 0 {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    Ok(line.trim_end().into())
}

fn read_request(reader: &mut impl BufRead) -> io::Result<Request> {
    let start = read_line(reader)?;
    let mut words = start.split(' ').map(String::from);
    let mut headers = BTreeMap::new();
    while let Some((name, value)) = read_line(reader)?.split_once(':') {
        headers.insert(name.to_lowercase(), value.trim().to_owned());
    }
    let mut body = Vec::new();
    if let Some(length) = headers.get("content-length") {
        let length = length.parse().map_err(io::Error::other)?;
        reader.take(length).read_to_end(&mut body)?;
    } else if headers.contains_key("transfer-encoding") {
        let mut length = 1;
        while length > 0 {
            length = u64::from_str_radix(&read_line(reader)?, 16).map_err(io::Error::other)?;
            reader.take(length).read_to_end(&mut body)?;
            read_line(reader)?;
        }
    }
    Ok(Request {
        method: words.next().unwrap_or_default(),
        path: words.next().unwrap_or_default(),
        headers,
        body,
    })
}

fn write_response(tcp: &mut impl Write, response: &Response) -> io::Result<()> {
    let framing = if response.chunked {
        "transfer-encoding: chunked".into()
    } else {
        let missing = usize::from(response.disconnect);
        format!("content-length: {}", response.body.len() + missing)
    };
    let head = format!(
        "HTTP/1.1 {} Mock\r\ncontent-type: {}\r\nrequest-id: req_{}\r\n{framing}\r\n\r\n",
        response.status, response.content_type, response.seed
    );
    tcp.write_all(head.as_bytes())?;
    let (mut rest, mut random) = (&response.body[..], response.seed);
    while !rest.is_empty() {
        // Knuth's linear congruential generator; its high bits are the random ones.
        random = random.wrapping_mul(6_364_136_223_846_793_005);
        random = random.wrapping_add(1_442_695_040_888_963_407);
        let most = [3, 40, 200, 900][(random >> 62) as usize];
        let chunk;
        (chunk, rest) = rest.split_at(rest.len().min(1 + (random >> 33) as usize % most));
        if response.chunked {
            let length = format!("{:x}\r\n", chunk.len());
            tcp.write_all(&[length.as_bytes(), chunk, b"\r\n"].concat())?;
        } else {
            tcp.write_all(chunk)?;
        }
    }
    if response.chunked && !response.disconnect {
        tcp.write_all(b"0\r\n\r\n")?;
    }
    Ok(())
}
