//! What `tenzr run --proxy` adds to a request, and its memory with 1,000 open streams.
//!
//! The server and the clients are in this process, on loopback. Every request is sampled and exported.

#[path = "../tests/support/mod.rs"]
mod support;

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{Child, Command, ExitCode, Stdio};
use std::time::{Duration, Instant};

const REQUEST: &[u8] =
    b"POST /v1/completions HTTP/1.1\r\nHost: model\r\nContent-Length: 2\r\n\r\n{}";
const ANSWER: &[u8] = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok";
const STREAM_HEAD: &[u8] = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n";
const CALLS: usize = 2_000;
/// A service's requests come apart, so each finds the threads asleep.
const PAUSE: Duration = Duration::from_millis(1);
const MAX_ADDED_US: f64 = 300.0;
const STREAMS: usize = 1_000;
const ROUNDS: usize = 400;
const PIECE_BYTES: usize = 1_024;
/// From the first tenth of the rounds to the last round.
const MAX_GROWTH: f64 = 1.05;

struct Proxy {
    command: Child,
    address: String,
}

impl Proxy {
    fn start(upstream: &TcpListener, endpoint: &str) -> Self {
        let route = format!("127.0.0.1:0={}", upstream.local_addr().unwrap());
        let mut command = Command::new(env!("CARGO_BIN_EXE_tenzr"));
        command.args(["run", "--proxy", &route, "--", "/bin/cat"]);
        command
            .env_clear()
            .env("OTEL_EXPORTER_OTLP_ENDPOINT", endpoint);
        let mut command = command
            .stdin(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let mut line = String::new();
        BufReader::new(command.stderr.as_mut().unwrap())
            .read_line(&mut line)
            .unwrap();
        let address = line.trim().rsplit(' ').next().unwrap().to_owned();
        Self { command, address }
    }

    fn resident_mib(&self) -> f64 {
        let status =
            std::fs::read_to_string(format!("/proc/{}/status", self.command.id())).unwrap();
        let kib = status
            .split_once("VmRSS:")
            .unwrap()
            .1
            .split_whitespace()
            .next();
        kib.unwrap().parse::<f64>().unwrap() / 1_024.0
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.command.wait().unwrap();
    }
}

fn connect(address: &str) -> TcpStream {
    let stream = TcpStream::connect(address).unwrap();
    stream.set_nodelay(true).unwrap();
    stream
}

fn skip(stream: &mut TcpStream, bytes: usize) -> std::io::Result<()> {
    stream.read_exact(&mut vec![0; bytes])
}

/// The median and the 99th percentile in microseconds, of direct calls and of those through the proxy.
fn latencies(endpoint: &str, keeps_alive: bool) -> [[f64; 2]; 2] {
    let upstream = TcpListener::bind("127.0.0.1:0").unwrap();
    let proxy = Proxy::start(&upstream, endpoint);
    let addresses = [
        upstream.local_addr().unwrap().to_string(),
        proxy.address.clone(),
    ];
    std::thread::spawn(move || {
        for mut stream in upstream.incoming().map(Result::unwrap) {
            stream.set_nodelay(true).unwrap();
            std::thread::spawn(move || {
                while skip(&mut stream, REQUEST.len()).is_ok() {
                    stream.write_all(ANSWER).unwrap();
                }
            });
        }
    });
    let (mut kept, mut times_us) = ([None, None], [Vec::new(), Vec::new()]);
    for way in (0..2).cycle().take(2 * CALLS) {
        std::thread::sleep(PAUSE);
        let began = Instant::now();
        let mut stream = kept[way].take().unwrap_or_else(|| connect(&addresses[way]));
        stream.write_all(REQUEST).unwrap();
        skip(&mut stream, ANSWER.len()).unwrap();
        times_us[way].push(began.elapsed().as_secs_f64() * 1e6);
        kept[way] = keeps_alive.then_some(stream);
    }
    times_us.map(|mut times_us| {
        times_us.sort_by(f64::total_cmp);
        [times_us[CALLS / 2], times_us[CALLS * 99 / 100]]
    })
}

/// The command's resident MiB: before the streams, after a tenth of their pieces, and after all.
fn memory(endpoint: &str) -> [f64; 3] {
    let upstream = TcpListener::bind("127.0.0.1:0").unwrap();
    let proxy = Proxy::start(&upstream, endpoint);
    let before = proxy.resident_mib();
    let open = |_| {
        let mut client = connect(&proxy.address);
        client.write_all(REQUEST).unwrap();
        let mut server = upstream.accept().unwrap().0;
        server.set_nodelay(true).unwrap();
        skip(&mut server, REQUEST.len()).unwrap();
        server.write_all(STREAM_HEAD).unwrap();
        skip(&mut client, STREAM_HEAD.len()).unwrap();
        (client, server)
    };
    let mut streams = Vec::from_iter((0..STREAMS).map(open));
    let piece = format!("{PIECE_BYTES:X}\r\n{}\r\n", "x".repeat(PIECE_BYTES));
    let mut stream_for = |rounds| {
        for _ in 0..rounds {
            for (_, server) in &mut streams {
                server.write_all(piece.as_bytes()).unwrap();
            }
            for (client, _) in &mut streams {
                skip(client, piece.len()).unwrap();
            }
        }
        proxy.resident_mib()
    };
    [
        before,
        stream_for(ROUNDS / 10),
        stream_for(ROUNDS - ROUNDS / 10),
    ]
}

#[cfg(unix)]
fn allow_many_files() {
    // SAFETY: each call gets a valid limit.
    unsafe {
        let mut limit = std::mem::zeroed();
        libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit);
        limit.rlim_cur = limit.rlim_max;
        libc::setrlimit(libc::RLIMIT_NOFILE, &limit);
    }
}

fn main() -> ExitCode {
    #[cfg(unix)]
    allow_many_files();
    let collector = support::Collector::start();
    let mut is_met = true;
    println!("| A call, in µs | Direct | Proxied | Ratio | Added | Added at the 99th percentile |");
    println!("|---|--:|--:|--:|--:|--:|");
    for (name, keeps_alive) in [("On a kept connection", true), ("On a new one", false)] {
        let [[direct, direct_tail], [proxied, proxied_tail]] =
            latencies(&collector.url(), keeps_alive);
        let (ratio, added, added_tail) = (
            proxied / direct,
            proxied - direct,
            proxied_tail - direct_tail,
        );
        println!(
            "| {name} | {direct:.0} | {proxied:.0} | {ratio:.1} | {added:.0} | {added_tail:.0} |"
        );
        is_met &= added < MAX_ADDED_US;
    }
    let [before, early, late] = memory(&collector.url());
    let passed_mib = (STREAMS * ROUNDS * PIECE_BYTES) >> 20;
    println!(
        "\nResident with {STREAMS} open streams: {before:.1} MiB before them, {early:.1} after a tenth \
         of {passed_mib} MiB, and {late:.1} after all"
    );
    if is_met && late <= early * MAX_GROWTH {
        return ExitCode::SUCCESS;
    }
    println!(
        "Missed: under {MAX_ADDED_US} µs added at the median, and growth by at most {MAX_GROWTH}"
    );
    ExitCode::FAILURE
}
