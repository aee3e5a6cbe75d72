//! The end that `tenzr top` and `tenzr capture` hold.

use std::io::{self, BufReader, Read};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;

use super::super::history::{Entry, Source};
use super::super::replay::Recording;
use super::super::tally::Snapshot;
use super::frame::{Frame, VERSION, admit};

/// A connection to a run, which serves for one question.
#[derive(Debug)]
pub struct Connection(BufReader<UnixStream>);

fn unexpected() -> io::Error {
    io::Error::other("its answer cannot be read")
}

/// Each method fails if the run has ended, or has been stopped for ten seconds.
impl Connection {
    /// It also fails for a run of another user's, or of another version.
    pub fn open(socket: &Path) -> io::Result<Self> {
        let socket = UnixStream::connect(socket)?;
        admit(&socket)?;
        let mut reader = BufReader::new(socket);
        match Frame::read(&mut reader)? {
            Frame::Greeting { version: VERSION } => Ok(Self(reader)),
            _ => Err(io::Error::other(
                "it is another version of tenzr; use the command that started it",
            )),
        }
    }

    fn ask(&mut self, question: &Frame) -> io::Result<()> {
        let mut line = Vec::new();
        question.write(&mut line)?;
        io::Write::write_all(self.0.get_mut(), &line)
    }

    /// What the program has done lately.
    pub fn snapshot(mut self) -> io::Result<Snapshot> {
        self.ask(&Frame::AskSnapshot)?;
        match Frame::read(&mut self.0)? {
            Frame::Snapshot(snapshot) => Ok(snapshot),
            _ => Err(unexpected()),
        }
    }

    /// The time up to now, in the detail in which it was timed.
    pub fn last(mut self, time: Duration) -> io::Result<Recording> {
        self.ask(&Frame::AskLast(time))?;
        self.receive()
    }

    /// The time from now on, in full detail. It is shorter if the program ends meanwhile.
    pub fn next(mut self, time: Duration) -> io::Result<Recording> {
        self.ask(&Frame::AskNext(time))?;
        self.receive()
    }

    fn receive(mut self) -> io::Result<Recording> {
        let (mut sources, mut entries) = (HashMap::default(), Vec::new());
        loop {
            match Frame::read(&mut self.0)? {
                Frame::Source { id, introduction } => {
                    sources.insert(id, Arc::new(Source { id, introduction }));
                }
                Frame::Messages { id, length } => {
                    let source = sources.get(&id).ok_or_else(unexpected)?;
                    let mut bytes = Vec::new();
                    self.0.by_ref().take(length).read_to_end(&mut bytes)?;
                    entries.push(Entry::Messages(Arc::clone(source), bytes.into()));
                }
                Frame::Request(request) => entries.push(Entry::Request(Arc::new(request))),
                Frame::Waiting => {}
                Frame::End(facts) => return Ok(Recording { facts, entries }),
                _ => return Err(unexpected()),
            }
        }
    }
}
