//! The proxy as a client and a server see it, byte for byte, and the spans of its requests.

use std::io::{ErrorKind, Read, Write};
use std::net::{Shutdown, TcpListener};
use std::time::Duration;

use crate::harness::{tenzr_run, wait_until};
use crate::obedient::obedient;
use crate::server::{Call, OK, STREAM_HEAD, Server};
use crate::support::Val;

const GET: &str = "GET /a HTTP/1.1\r\nHost: h\r\n\r\n";
const ERROR: i32 = 2;

#[test]
fn heads_pass_unchanged_and_no_body_query_or_credential_reaches_the_span() {
    let server = Server::start(obedient());
    let mut call = server.open(
        "POST /v1/chat;jsessionid=SECRET?key=SECRET HTTP/1.1\r\nHOST: me:SECRET@model:81\r\n\
         authorization: Bearer SECRET\r\nCookie: a=SECRET\r\nCookie: b=2\r\n\
         TraceParent: 00-000000000000000000000000000000aa-00000000000000bb-01\r\n\
         tracestate: a=b\r\nContent-Length: 6\r\n\r\nSECRET",
    );
    call.answer("HTTP/1.1 201 Made It\r\nset-COOKIE: SECRET\r\nContent-Length: 6\r\n\r\nSECRET");
    let outcome = server.finish();
    assert!(!outcome.download.contains("SECRET"), "{}", outcome.download);
    assert_eq!(outcome.spans.tree(), "POST");
    let span = outcome.spans.one("POST");
    assert_eq!(span.trace_id, 0xaa_u128.to_be_bytes());
    assert_eq!(span.parent_span_id, 0xbb_u64.to_be_bytes());
    assert_eq!(
        (span.kind, &*span.trace_state, span.outcome().0),
        (2, "a=b", 0)
    );
    for (key, value) in [
        ("http.request.method", "POST"),
        ("url.path", "/v1/chat"),
        ("url.scheme", "http"),
        ("server.address", "model"),
        ("client.address", "127.0.0.1"),
        ("network.protocol.version", "1.1"),
    ] {
        assert_eq!(span.get(key), value, "{key}");
    }
    assert_eq!(span.get("server.port"), 81);
    assert_eq!(span.get("http.response.status_code"), 201);
}

#[test]
fn an_odd_method_a_bad_traceparent_and_a_server_error_follow_the_conventions() {
    let server = Server::start(obedient());
    let mut call = server.open("BREW / HTTP/1.1\r\ntraceparent: 00-bad\r\n\r\n");
    call.answer("HTTP/1.1 503 Service Unavailable\r\nContent-Length: 0\r\n\r\n");
    let outcome = server.finish();
    let span = outcome.spans.one("HTTP");
    assert_eq!(span.get("http.request.method"), "_OTHER");
    assert!(span.parent_span_id.is_empty());
    assert_eq!(
        (span.outcome().0, span.get("error.type")),
        (ERROR, Val::Text("503".into()))
    );
}

#[test]
fn each_piece_of_both_bodies_passes_before_the_next_is_sent() {
    let server = Server::start(obedient());
    let mut call = server.open("POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n");
    call.ask("2\r\nab\r\n");
    call.answer(STREAM_HEAD);
    for _ in 0..3 {
        call.answer("3\r\nxyz\r\n");
        call.ask("1\r\nc\r\n");
    }
    call.ask("0\r\n\r\n");
    call.answer("0\r\n\r\n");
    assert_eq!(server.finish().spans.tree(), "POST(prefill decode)");
}

#[test]
fn interim_answers_trailers_and_heads_without_their_bodies_pass_unchanged() {
    let server = Server::start(obedient());
    let mut call = server.open(
        "POST /a HTTP/1.1\r\nExpect: 100-continue\r\nTransfer-Encoding: gzip, Chunked\r\n\r\n",
    );
    call.answer("HTTP/1.1 100 Go On\r\n\r\n");
    call.ask("A;name=value\r\n0123456789\r\n0\r\nUnannounced: 1\r\n\r\n");
    call.answer("HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n");
    call.first_byte();
    call.answer("1\r\nb\r\n0\r\nServer-Timing: gpu;dur=3\r\n\r\n");
    call.ask(GET);
    call.answer("HTTP/1.1 304 Not Modified\r\nContent-Length: 7\r\n\r\n");
    call.ask("HEAD / HTTP/1.1\r\n\r\n");
    call.answer(STREAM_HEAD);
    call.ask("PUT / HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: 9\r\n\r\n");
    call.answer("HTTP/1.1 401 Unauthorized\r\nContent-Length: 0\r\n\r\n");
    let spans = server.finish().spans;
    for (method, status) in [("POST", 200), ("GET", 304), ("HEAD", 200), ("PUT", 401)] {
        assert_eq!(spans.one(method).get("http.response.status_code"), status);
        assert_eq!(spans.one(method).get("error.type"), Val::Absent);
    }
}

#[test]
fn a_head_that_only_a_lenient_server_takes_passes_and_has_its_span() {
    let server = Server::start(obedient());
    let long = "x".repeat(200_000);
    let mut call = server.open(&format!(
        "GET /<é>?q=\"a\"  HTTP/1.1\nFolded: a\n b\nLong: {long}\n\n"
    ));
    call.answer("HTTP/1.1  200\r\nFolded: a\r\n\tb\r\nContent-Length : 2\r\n\r\nok");
    call.ask(&format!("PUT /{long} HTTP/1.1\r\n\r\n"));
    call.answer(OK);
    let spans = server.finish().spans;
    assert_eq!(spans.one("GET").get("url.path"), "/%3C%C3%A9%3E");
    assert_eq!(spans.one("PUT").get("http.response.status_code"), 200);
}

#[test]
fn what_is_not_http_passes_unchanged_with_a_warning() {
    let server = Server::start(obedient());
    let mut call = server.open("\x16\x03 hello");
    call.answer("hello yourself\r\n\r\n");
    call.ask(GET);
    call.answer(OK);
    drop(call);
    let outcome = server.finish();
    assert!(outcome.spans.0.is_empty());
    assert!(
        outcome.stderr.contains("not plain HTTP: it is not text"),
        "{}",
        outcome.stderr
    );
}

#[test]
fn a_server_sees_a_silent_client_and_can_time_it_out() {
    const TIMEOUT: &str = "HTTP/1.1 408 Request Timeout\r\n\r\n";
    let server = Server::start(obedient());
    let mut client = server.connect();
    server.accept().send(TIMEOUT);
    assert_eq!(client.rest(), TIMEOUT);
    assert!(server.finish().spans.0.is_empty());
}

#[test]
fn a_reset_in_an_answer_that_ends_by_closing_reaches_the_client_as_one() {
    let server = Server::start(obedient());
    for upload in [Vec::new(), vec![b'x'; 50 << 20]] {
        let length = upload.len();
        let mut call = server.open(&format!(
            "PUT / HTTP/1.1\r\nContent-Length: {length}\r\n\r\n"
        ));
        call.answer("HTTP/1.0 200 OK\r\n\r\npart");
        // The upload stalls, since the server does not read it.
        call.client
            .0
            .set_write_timeout(Some(Duration::from_millis(200)))
            .unwrap();
        assert_eq!(call.client.0.write_all(&upload).is_ok(), length == 0);
        let socket = socket2::SockRef::from(&call.program.0);
        socket.set_linger(Some(Duration::ZERO)).unwrap();
        drop(call.program);
        let error = call.client.0.read(&mut [0]).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::ConnectionReset);
    }
    let spans = server.finish().spans;
    let errors = spans.0.iter().map(|span| span.get("error.type"));
    assert_eq!(Vec::from_iter(errors), ["upstream_failed"; 2]);
}

#[test]
fn a_large_body_passes_whole_in_both_directions_at_once() {
    let server = Server::start(obedient());
    let mut random = fastrand::Rng::with_seed(1);
    let body = Vec::from_iter((0..8 << 20).map(|_| random.u8(..)));
    let length = format!("Content-Length: {}\r\n\r\n", body.len());
    let mut call = server.open(&format!("PUT / HTTP/1.1\r\n{length}"));
    call.answer(&format!("HTTP/1.1 200 OK\r\n{length}"));
    let mut echoed = vec![0; body.len()];
    std::thread::scope(|scope| {
        let (mut client, mut program) = (&call.client.0, &call.program.0);
        scope.spawn(|| (&call.client.0).write_all(&body).unwrap());
        scope
            .spawn(move || std::io::copy(&mut Read::take(program, 8 << 20), &mut program).unwrap());
        client.read_exact(&mut echoed).unwrap();
    });
    assert!(echoed == body);
    server.finish();
}

#[test]
fn an_answer_that_comes_before_a_large_upload_has_ended_reaches_the_client() {
    const REFUSAL: &str =
        "HTTP/1.1 413 Too Large\r\nConnection: close\r\nContent-Length: 0\r\n\r\n";
    let server = Server::start(obedient());
    let body = vec![b'x'; 20 << 20];
    for _ in 0..10 {
        let head = format!("POST / HTTP/1.1\r\nContent-Length: {}\r\n\r\n", body.len());
        let Call {
            mut client,
            mut program,
        } = server.open(&head);
        std::thread::scope(|scope| {
            // As on a direct connection, the upload may fail.
            scope.spawn(|| _ = client.0.write_all(&body));
            program.expect("x");
            program.send(REFUSAL);
            drop(program);
        });
        client.expect(REFUSAL);
        wait_until("the client learns of the close", || {
            (&client.0).write_all(b"x").is_err()
        });
    }
    server.finish();
}

#[test]
fn a_connection_is_kept_until_either_end_closes_it() {
    let server = Server::start(obedient());
    let mut call = server.open(GET);
    call.answer(OK);
    call.ask("HEAD /b HTTP/1.1\r\n\r\n");
    call.answer("HTTP/1.1 200 OK\r\nContent-Length: 7\r\n\r\n");
    call.client.send(&GET.repeat(2));
    for _ in 0..2 {
        call.program.expect(GET);
        call.answer(OK);
    }
    drop(call.program);
    assert_eq!(call.client.rest(), "");

    let mut call = server.open(GET);
    call.answer(OK);
    drop(call.client);
    assert_eq!(call.program.rest(), "");

    let mut call = server.open("GET / HTTP/1.0\r\n\r\n");
    call.program.send("HTTP/1.0 200 OK\r\n\r\nuntil the end");
    drop(call.program);
    assert_eq!(call.client.rest(), "HTTP/1.0 200 OK\r\n\r\nuntil the end");
    let spans = server.finish().spans;
    assert_eq!(spans.named("GET").len(), 5);
    assert!(
        spans
            .0
            .iter()
            .all(|span| span.get("error.type") == Val::Absent)
    );
}

#[test]
fn the_server_sees_a_client_hang_up_before_or_during_its_answer() {
    let server = Server::start(obedient());
    for has_answered in [false, true] {
        let mut call = server.open(GET);
        if has_answered {
            call.first_byte();
        }
        drop(call.client);
        assert_eq!(call.program.rest(), "");
    }
    let mut call = server.open("GET / HTTP/1.1\r\nContent-Length: 9\r\n\r\npart");
    drop(call.client);
    assert_eq!(call.program.rest(), "");
    drop(call.program);
    let spans = server.finish().spans;
    assert_eq!(spans.named("GET").len(), 3);
    for span in spans.named("GET") {
        assert_eq!(span.get("error.type"), "client_disconnected");
        assert_eq!(span.outcome().0, 0);
    }
}

#[test]
fn a_client_that_only_closes_its_sending_side_still_gets_its_answer() {
    let server = Server::start(obedient());
    let mut call = server.open(GET);
    call.client.0.shutdown(Shutdown::Write).unwrap();
    assert_eq!(call.program.rest(), "");
    call.program.send(OK);
    drop(call.program);
    assert!(call.client.rest().ends_with("\r\n\r\nok"));
    assert_eq!(
        server.finish().spans.one("GET").get("error.type"),
        Val::Absent
    );
}

#[test]
fn an_answer_that_the_server_cuts_short_is_cut_short_for_the_client_too() {
    let server = Server::start(obedient());
    let mut call = server.open(GET);
    let part = format!("{STREAM_HEAD}4\r\npart\r\n");
    call.program.send(&part);
    drop(call.program);
    assert_eq!(call.client.rest(), part);
    let outcome = server.finish();
    let span = outcome.spans.one("GET");
    assert_eq!(span.get("error.type"), "upstream_failed");
    assert_eq!(span.outcome().0, ERROR);
}

#[test]
fn an_upgraded_connection_carries_any_bytes_both_ways() {
    let server = Server::start(obedient());
    let upgrade = "Connection: Upgrade\r\nUpgrade: websocket\r\n\r\n";
    let mut call = server.open(&format!("GET /ws HTTP/1.1\r\n{upgrade}"));
    call.answer(&format!(
        "HTTP/1.1 101 Switching Protocols\r\n{upgrade}\0at once"
    ));
    call.ask("\0ping\r\n");
    call.answer("pong");
    call.client.0.shutdown(Shutdown::Write).unwrap();
    assert_eq!(call.program.rest(), "");
    call.answer("last");
    drop(call.program);
    assert_eq!(call.client.rest(), "");
    let outcome = server.finish();
    assert_eq!(
        outcome.spans.one("GET").get("http.response.status_code"),
        101
    );
}

#[test]
fn an_absent_server_gives_502_and_one_that_speaks_no_http_fails_its_span() {
    let server = Server::before_listening(obedient());
    let mut client = server.connect();
    client.send("POST / HTTP/1.1\r\nConnection: close\r\nContent-Length: 2\r\n\r\nab");
    assert!(client.rest().starts_with("HTTP/1.1 502 "));
    server.listen();
    let mut call = server.open("GET / HTTP/1.1\r\nConnection: close\r\n\r\n");
    call.answer("hello\r\n\r\n");
    drop(call);
    let spans = server.finish().spans;
    assert_eq!(spans.one("GET").get("error.type"), "upstream_failed");
    assert_eq!(spans.one("POST").get("error.type"), "upstream_unreachable");
    assert_eq!(spans.one("POST").get("http.response.status_code"), 502);
}

#[test]
fn an_answer_that_is_under_way_when_the_program_ends_is_finished() {
    let mut server = Server::start(obedient());
    let (mut idle, mut unused) = (server.open(GET), server.connect());
    idle.answer(OK);
    let _unused_by_program = server.accept();
    let _half_a_head = server.open("GET /a HTT");
    let mut call = server.open(GET);
    call.first_byte();
    server.end_program();
    assert_eq!((idle.client.rest(), unused.rest()), Default::default());
    call.end_stream();
    let outcome = server.finish();
    assert_eq!(outcome.spans.named("GET").len(), 2);
    assert!(!outcome.stderr.contains("cut off"), "{}", outcome.stderr);
}

#[test]
fn a_further_signal_ends_the_wait_for_answers_and_their_spans_still_arrive() {
    let mut server = Server::start(obedient());
    let (_call, mut idle) = (server.open(GET), server.connect());
    let _idle_for_program = server.accept();
    server.end_program();
    assert_eq!(idle.rest(), "");
    // SAFETY: the process is this test's child, and has not been waited for.
    unsafe { libc::kill(server.child.id() as i32, libc::SIGTERM) };
    let outcome = server.finish();
    assert!(outcome.stderr.contains("cut off"), "{}", outcome.stderr);
    assert_eq!(outcome.spans.tree(), "GET");
}

#[test]
fn it_listens_only_where_it_is_told_and_forwards_with_tracing_off() {
    let server = Server::start(obedient().env("OTEL_SDK_DISABLED", "true"));
    server.open(GET).answer(OK);
    let port: u16 = server.address.rsplit(':').next().unwrap().parse().unwrap();
    let sockets = std::fs::read_to_string("/proc/net/tcp").unwrap();
    let rows = sockets
        .lines()
        .map(|row| Vec::from_iter(row.split_whitespace()));
    let listening = rows.filter(|row| row[3] == "0A" && row[1].ends_with(&format!(":{port:04X}")));
    assert_eq!(
        Vec::from_iter(listening.map(|row| &row[1][..8])),
        ["0100007F"]
    );
    assert!(server.finish().spans.0.is_empty());
}

#[test]
fn a_route_that_cannot_work_is_refused_before_the_program_starts() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let taken = taken.local_addr().unwrap();
    for (route, cause) in [
        ("8080".to_owned(), "=".to_owned()),
        (
            format!(":8080={taken}"),
            "\":8080\" is not a host and a port".into(),
        ),
        (
            format!("127.0.0.1:0=http://{taken}"),
            "is not a host and a port".into(),
        ),
        (format!("{taken}={taken}"), "forward to itself".into()),
        (
            format!("{taken}=127.0.0.1:1"),
            format!("cannot listen on {taken}"),
        ),
    ] {
        let output = tenzr_run()
            .args(["--proxy", &route, "echo", "ran"])
            .output()
            .unwrap();
        assert_eq!((output.status.code(), output.stdout.len()), (Some(2), 0));
        let said = String::from_utf8(output.stderr).unwrap();
        assert!(said.contains(&cause), "{said}");
    }
}

#[test]
fn connections_that_have_closed_leave_no_descriptor_and_the_program_keeps_its_limit() {
    let server = Server::start(obedient());
    let descriptors = || {
        std::fs::read_dir(format!("/proc/{}/fd", server.child.id()))
            .unwrap()
            .count()
    };
    let before = descriptors();
    for number in 0..200 {
        let mut call = server.open(GET);
        match number % 3 {
            0 => call.answer(OK),
            1 => call.first_byte(),
            _ => {}
        }
    }
    // The exporter has its own few connections.
    wait_until("the descriptors are closed", || descriptors() < before + 20);
    assert_eq!(server.finish().spans.named("GET").len(), 200);

    let script =
        r#"ulimit -Sn 100; exec "$0" run --proxy 127.0.0.1:0=127.0.0.1:1 -- sh -c 'ulimit -Sn'"#;
    let mut shell = std::process::Command::new("sh");
    let output = shell
        .args(["-c", script, env!("CARGO_BIN_EXE_tenzr")])
        .output()
        .unwrap();
    assert_eq!(output.stdout, b"100\n");
}
