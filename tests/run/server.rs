//! A run in which the test plays every part: the client, the server behind the proxy, and the GPU's user.
//!
//! The program only obeys lines on its standard input. So each test fixes the order of its requests, their
//! bytes and their kernels, and none depends on the machine's speed.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::process::{Child, ChildStdout, Stdio};
use std::time::Duration;

use socket2::{Domain, SockRef, Socket, Type};
use tempfile::NamedTempFile;

use crate::harness::{Outcome, Run, wait_until};
use crate::support::Collector;

pub const STREAM_HEAD: &str = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n";
pub const OK: &str = "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok";

pub struct Server {
    pub child: Child,
    stdout: BufReader<ChildStdout>,
    stderr: NamedTempFile,
    collector: Collector,
    pub upstream: Option<TcpListener>,
    /// The proxy's.
    pub address: String,
}

impl Server {
    pub fn start(run: Run) -> Self {
        let server = Self::before_listening(run);
        server.listen();
        server
    }

    pub fn listen(&self) {
        SockRef::from(self.upstream.as_ref().unwrap())
            .listen(128)
            .unwrap();
    }

    /// The server has its port, but refuses connections.
    pub fn before_listening(run: Run) -> Self {
        let upstream = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
        upstream
            .bind(&SocketAddr::from(([127, 0, 0, 1], 0)).into())
            .unwrap();
        let upstream = TcpListener::from(upstream);
        let route = format!("127.0.0.1:0={}", upstream.local_addr().unwrap());
        let mut server = Self::without_proxy(run.option("--proxy", route));
        server.upstream = Some(upstream);
        wait_until("the proxy listens", || server.said().ends_with('\n'));
        server.address = server.said().trim().rsplit(' ').next().unwrap().into();
        server
    }

    pub fn without_proxy(run: Run) -> Self {
        let (mut command, collector) = run.into_parts();
        let stderr = NamedTempFile::new().unwrap();
        command.stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = command.stderr(stderr.reopen().unwrap()).spawn().unwrap();
        Self {
            stdout: BufReader::new(child.stdout.take().unwrap()),
            child,
            stderr,
            collector,
            upstream: None,
            address: String::new(),
        }
    }

    fn said(&self) -> String {
        std::fs::read_to_string(&self.stderr).unwrap()
    }

    /// Returns once the program has obeyed.
    pub fn tell(&mut self, line: &str) {
        writeln!(self.child.stdin.as_ref().unwrap(), "{line}").unwrap();
        let mut lines = (&mut self.stdout).lines().map(Result::unwrap);
        let answer = lines.find(|line| line.ends_with("obeyed") || line.contains("VUID-"));
        assert!(
            answer.as_ref().is_some_and(|it| it.ends_with("obeyed")),
            "{answer:?}"
        );
    }

    pub fn connect(&self) -> End {
        End::of(TcpStream::connect(&self.address).unwrap())
    }

    pub fn accept(&self) -> End {
        End::of(self.upstream.as_ref().unwrap().accept().unwrap().0)
    }

    /// Sends bytes on a new connection, and returns once they have reached the server's end unchanged.
    pub fn open(&self, request: &str) -> Call {
        let mut client = self.connect();
        client.send(request);
        let mut program = self.accept();
        program.expect(request);
        Call { client, program }
    }

    /// A request in the trace with this number, whose caller's span has that number too.
    pub fn call(&self, line: &str, trace: u8, is_sampled: bool) -> Call {
        let flags = u8::from(is_sampled);
        let header = format!("traceparent: 00-{trace:032x}-{trace:016x}-{flags:02x}");
        self.open(&format!(
            "{line} HTTP/1.1\r\nHost: model:81\r\n{header}\r\n\r\n"
        ))
    }

    /// Ends the program, and leaves the command to finish.
    pub fn end_program(&mut self) {
        self.child.stdin.take();
    }

    pub fn finish(mut self) -> Outcome {
        self.end_program();
        let mut stdout = Vec::new();
        self.stdout.read_to_end(&mut stdout).unwrap();
        let status = self.child.wait().unwrap();
        let said = self.said().replace(
            &format!("tenzr: the proxy listens on {}\n", self.address),
            "",
        );
        assert!(status.success(), "{said}");
        let output = std::process::Output {
            status,
            stdout,
            stderr: said.into(),
        };
        Outcome::of(output, &self.collector)
    }
}

/// One end of a connection. Its timeout only ends a test that has failed.
pub struct End(pub TcpStream);

impl End {
    fn of(stream: TcpStream) -> Self {
        stream
            .set_read_timeout(Some(Duration::from_secs(60)))
            .unwrap();
        Self(stream)
    }

    pub fn send(&mut self, text: &str) {
        self.0.write_all(text.as_bytes()).unwrap();
    }

    #[track_caller]
    pub fn expect(&mut self, text: &str) {
        let mut bytes = vec![0; text.len()];
        self.0.read_exact(&mut bytes).unwrap();
        assert_eq!(String::from_utf8_lossy(&bytes), text);
    }

    /// All until the other end closes.
    #[track_caller]
    pub fn rest(&mut self) -> String {
        let mut text = String::new();
        self.0.read_to_string(&mut text).unwrap();
        text
    }
}

pub struct Call {
    pub client: End,
    pub program: End,
}

impl Call {
    /// Returns once the client has these bytes unchanged.
    #[track_caller]
    pub fn answer(&mut self, text: &str) {
        self.program.send(text);
        self.client.expect(text);
    }

    /// Returns once the server has these bytes unchanged.
    #[track_caller]
    pub fn ask(&mut self, text: &str) {
        self.client.send(text);
        self.program.expect(text);
    }

    pub fn first_byte(&mut self) {
        self.answer(STREAM_HEAD);
        self.answer("1\r\na\r\n");
    }

    pub fn end_stream(&mut self) {
        self.answer("1\r\nb\r\n");
        self.answer("0\r\n\r\n");
    }
}
