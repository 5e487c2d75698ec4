//! The HTTP proxy, with the test as both its client and its upstream.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use super::proxy::{Lines, PATIENCE, Proxy, eventually};

pub(crate) const EVENT_STREAM: &str =
    "HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nConnection: close\r\n\r\n";
pub(crate) const SESSION: &str = "Mcp-Session-Id: s1\r\n";

pub(crate) struct Both {
    pub(crate) proxy: Proxy,
    pub(crate) address: String,
    pub(crate) upstream: TcpListener,
}

pub(crate) struct Socket(pub(crate) TcpStream);

impl Socket {
    pub(crate) fn new(stream: TcpStream) -> Self {
        stream.set_nonblocking(false).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        Self(stream)
    }

    pub(crate) fn write(&mut self, bytes: impl AsRef<[u8]>) {
        self.0.write_all(bytes.as_ref()).unwrap();
    }

    pub(crate) fn read_through(&mut self, end: &str) -> String {
        let (mut read, mut byte) = (Vec::new(), [0]);
        while !read.ends_with(end.as_bytes()) {
            self.0.read_exact(&mut byte).unwrap();
            read.extend(byte);
        }
        String::from_utf8(read).unwrap()
    }

    pub(crate) fn head_and_body(&mut self) -> (String, Vec<u8>) {
        let head = self.read_through("\r\n\r\n");
        let length = head
            .to_lowercase()
            .split_once("content-length: ")
            .map(|(_, rest)| rest.lines().next().unwrap().parse().unwrap());
        let mut body = vec![0; length.unwrap_or(0)];
        self.0.read_exact(&mut body).unwrap();
        (head, body)
    }

    pub(crate) fn reply(&mut self, status: &str, headers: &str, body: impl AsRef<[u8]>) {
        let length = body.as_ref().len();
        self.write(format!(
            "HTTP/1.1 {status}\r\n{headers}Connection: close\r\nContent-Length: {length}\r\n\r\n"
        ));
        self.write(body);
    }
}

impl Both {
    pub(crate) fn new() -> Self {
        Self::with_endpoint("/mcp")
    }

    pub(crate) fn with_endpoint(path: &str) -> Self {
        Self::started_by(path, Proxy::start)
    }

    pub(crate) fn started_by(path: &str, start: impl FnOnce(&[&str]) -> Proxy) -> Self {
        let upstream = TcpListener::bind("127.0.0.1:0").unwrap();
        upstream.set_nonblocking(true).unwrap();
        let url = format!("http://{}{path}", upstream.local_addr().unwrap());
        let mut proxy = start(&["--listen", "0", "--upstream", &url]);
        let notice = Lines::of(proxy.process.stderr.take().unwrap()).text();
        let address = notice.split('/').nth(2).unwrap().to_owned();
        assert!(address.starts_with("127.0.0.1:"), "{notice}");
        // The upstream's path may hold a key.
        assert!(notice.ends_with(&format!("{address}/\n")), "{notice}");
        Self {
            proxy,
            address,
            upstream,
        }
    }

    pub(crate) fn connect(&self) -> Socket {
        Socket::new(TcpStream::connect(&self.address).unwrap())
    }

    pub(crate) fn send(&self, line: &str, headers: &str, body: &str) -> Socket {
        let (mut client, length) = (self.connect(), body.len());
        client.write(format!(
            "{line} HTTP/1.1\r\nHost: localhost\r\n{headers}Content-Length: {length}\r\n\r\n{body}"
        ));
        client
    }

    pub(crate) fn accept(&self) -> Socket {
        Socket::new(eventually(|| self.upstream.accept().ok()).0)
    }

    /// The client's and the upstream's socket, once the request has arrived.
    pub(crate) fn post(&self, headers: &str, body: &str) -> (Socket, Socket) {
        let (client, mut server) = (self.send("POST /mcp", headers, body), self.accept());
        server.head_and_body();
        (client, server)
    }

    pub(crate) fn expect_calls(&self, expected: &[&str]) {
        eventually(|| (self.proxy.calls().len() >= expected.len()).then_some(()));
        assert_eq!(self.proxy.calls(), expected);
    }
}
