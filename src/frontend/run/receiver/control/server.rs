//! The run's end. It holds no lock while it writes, so a reader that stalls holds nothing else up.

use std::io::{self, BufReader, BufWriter, Write};
use std::os::unix::net::UnixStream;
use std::sync::atomic::Ordering::Acquire;
use std::time::Duration;

use foldhash::HashSet;

use super::super::super::wire::CAPTURING;
use super::super::clock::{SECOND_NS, monotonic_ns};
use super::super::history::Entry;
use super::super::live::Live;
use super::super::replay::Facts;
use super::frame::{Frame, VERSION, admit};
use crate::sys::sync::lock;

/// A capture reads on for this long after its window, for the times of the last work.
const TAIL_NS: u64 = SECOND_NS / 4;
const SEND_PERIOD: Duration = Duration::from_millis(50);

pub fn serve(socket: &UnixStream, live: &Live) -> io::Result<()> {
    admit(socket)?;
    let mut out = BufWriter::new(socket);
    Frame::Greeting { version: VERSION }.write(&mut out)?;
    out.flush()?;
    let ask = Frame::read(&mut BufReader::new(socket))?;
    let now_ns = monotonic_ns();
    let nanos = |time: Duration| u64::try_from(time.as_nanos()).unwrap_or(u64::MAX);
    match ask {
        Frame::AskSnapshot => Frame::Snapshot(live.snapshot()).write(&mut out)?,
        Frame::AskLast(time) => {
            let facts = Facts::of(live, now_ns.saturating_sub(nanos(time)), now_ns);
            capture(live, facts, &mut out)?;
        }
        Frame::AskNext(time) => {
            let facts = Facts::of(live, now_ns, now_ns.saturating_add(nanos(time)));
            capture(live, facts, &mut out)?;
        }
        _ => {}
    }
    out.flush()
}

fn capture(live: &Live, mut facts: Facts, out: &mut impl Write) -> io::Result<()> {
    let mut detail = (facts.to_ns > monotonic_ns()).then(|| live.demand.want(CAPTURING));
    let mut next = lock(&live.history).first_needed_for(facts.from_ns);
    let mut sources = HashSet::default();
    loop {
        let (is_run_over, now_ns) = (live.is_over.load(Acquire), monotonic_ns());
        detail.take_if(|_| now_ns >= facts.to_ns);
        let is_last = is_run_over || now_ns >= facts.to_ns.saturating_add(TAIL_NS);
        let mut in_flight = Vec::new();
        if is_last {
            in_flight.extend(lock(&live.shared.timeline).open().cloned());
        }
        let (entries, missed) = lock(&live.history).read(&mut next);
        facts.missed += missed;
        for entry in entries {
            write_entry(entry, &mut sources, out)?;
        }
        for request in in_flight {
            Frame::Request(request).write(out)?;
        }
        if is_last {
            facts.to_ns = facts.to_ns.min(now_ns);
            return Frame::End(facts).write(out);
        }
        // This fails once the reader has gone, which ends the detail.
        Frame::Waiting.write(out)?;
        out.flush()?;
        std::thread::sleep(SEND_PERIOD);
    }
}

fn write_entry(entry: Entry, sources: &mut HashSet<u128>, out: &mut impl Write) -> io::Result<()> {
    match entry {
        Entry::Request(request) => Frame::Request((*request).clone()).write(out),
        Entry::Messages(source, bytes) => {
            let id = source.id;
            if sources.insert(id) {
                let introduction = source.introduction.clone();
                Frame::Source { id, introduction }.write(out)?;
            }
            let length = bytes.len() as u64;
            Frame::Messages { id, length }.write(out)?;
            out.write_all(&bytes)
        }
    }
}
