//! The stdio proxy, with the test as both its client and its server.
#![cfg(unix)]

use std::fs::File;
use std::io::Write;
use std::process::{ChildStdin, Command};

use tempfile::TempDir;

use super::proxy::{Lines, Proxy};

pub(crate) struct Both {
    pub(crate) proxy: Proxy,
    pub(crate) client: ChildStdin,
    pub(crate) at_client: Lines,
    pub(crate) server: File,
    pub(crate) at_server: Lines,
}

impl Both {
    pub(crate) fn start(flags: &[&str], env: &[(&str, &str)]) -> Self {
        let folder = TempDir::new().unwrap();
        let (input, output) = (folder.path().join("in"), folder.path().join("out"));
        assert!(
            Command::new("mkfifo")
                .args([&input, &output])
                .status()
                .unwrap()
                .success()
        );
        let server = ["--", "sh", "-c", "cat out & exec cat > in"];
        let mut proxy = Proxy::start_in(folder, &[flags, &server].concat(), env);
        Self {
            client: proxy.process.stdin.take().unwrap(),
            at_client: Lines::of(proxy.process.stdout.take().unwrap()),
            at_server: Lines::of(File::open(input).unwrap()),
            server: File::create(output).unwrap(),
            proxy,
        }
    }

    pub(crate) fn new() -> Self {
        Self::start(&["--events-file", "events.jsonl"], &[])
    }

    pub(crate) fn client_sends(&mut self, line: impl AsRef<[u8]>) -> Vec<u8> {
        self.client
            .write_all(&[line.as_ref(), b"\n"].concat())
            .unwrap();
        self.at_server.bytes()
    }

    pub(crate) fn server_sends(&mut self, line: impl AsRef<[u8]>) {
        let line = [line.as_ref(), b"\n"].concat();
        self.server.write_all(&line).unwrap();
        assert!(
            self.at_client.bytes() == line,
            "the server's message was changed"
        );
    }

    pub(crate) fn finish(self) -> Proxy {
        let Self {
            mut proxy,
            client,
            server,
            ..
        } = self;
        drop((client, server));
        assert!(proxy.exit().success());
        proxy
    }
}
