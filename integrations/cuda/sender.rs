//! The thread that passes launches and records on to the command, and the same for the process's exit.

use std::collections::VecDeque;
use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::outbox::{IS_RUNNING, is_running};
use super::session::{self, News};
use super::{devices, outbox};
use crate::exit;
use crate::link::Link;
use crate::sys::{self, lock};
use crate::wire::{CudaDevice, Message};

/// The command has to hear of a launch before its request's summary is written.
const SEND_PERIOD: Duration = Duration::from_millis(10);
/// By itself CUPTI hands back only full buffers, so it is asked for the others this often.
const SENDS_PER_FLUSH: u32 = 5;
const MAX_DROPPED_RANGES: usize = 64;

static STATE: Mutex<State> = Mutex::new(State::Unconnected);

enum State {
    /// The driver can name its devices only once `cuInit` has returned.
    Unconnected,
    Connected(Sender),
    Over,
}

struct Sender {
    link: Link,
    total_launches: u64,
    /// Those that are yet to be reported.
    dropped_launches: u64,
    /// The ranges of their ids. Their records are left out too, since they have been counted as lost.
    dropped_ids: VecDeque<(u32, u32)>,
    has_discarded: bool,
}

pub fn start() {
    extern "C" fn in_child() {
        IS_RUNNING.store(false, Relaxed);
    }
    IS_RUNNING.store(true, Relaxed);
    sys::pthread_atfork(None, None, Some(in_child));
    exit::run_at_exit(&exit::FOR_CUDA, |_| finish());
    sys::spawn("tenzr-cuda", run);
}

/// The command says it, since the program's standard error is not tenzr's to write to.
pub fn report_refusal(why: &str) {
    if let Some(mut link) = connect(Vec::new()) {
        link.push(&Message::NoCupti { why: why.into() });
        link.finish(0);
    }
}

fn connect(devices: Vec<CudaDevice>) -> Option<Link> {
    let mut link = Link::connect()?;
    link.push(&Message::Cuda {
        program: sys::program_name(),
        devices,
        link_id: link.id,
    });
    Some(link)
}

fn run() {
    loop {
        outbox::wait_for_news();
        let mut is_busy = true;
        while is_busy {
            for _ in 0..SENDS_PER_FLUSH {
                if !send(&mut lock(&STATE), &News::default()) {
                    // At the exit, CUPTI is best left as it is.
                    if is_running() {
                        session::end();
                    }
                    return;
                }
                std::thread::sleep(SEND_PERIOD);
            }
            // The exit waits for this, so that no flush runs into the driver's teardown.
            let mut state = lock(&STATE);
            if matches!(*state, State::Over) {
                return;
            }
            let news = session::with(|session| session.collect(0)).unwrap_or_default();
            send(&mut state, &news);
            is_busy =
                news.is_busy || matches!(&*state, State::Connected(it) if it.link.has_backlog());
        }
    }
}

/// Returns false if the command has gone, or the process is ending.
fn send(state: &mut State, news: &News) -> bool {
    if let State::Unconnected = state {
        *state = connect(devices::list().unwrap_or_default()).map_or(State::Over, |link| {
            State::Connected(Sender {
                link,
                total_launches: 0,
                dropped_launches: 0,
                dropped_ids: VecDeque::new(),
                has_discarded: false,
            })
        });
    }
    match state {
        State::Connected(sender) => sender.send(news),
        State::Unconnected | State::Over => false,
    }
}

#[unsafe(export_name = "tenzr_finish_cuda")]
pub extern "C" fn finish() {
    if !is_running() {
        return;
    }
    let mut state = lock(&STATE);
    if matches!(*state, State::Over) {
        return;
    }
    send(&mut state, &session::collect_at_exit());
    IS_RUNNING.store(false, Relaxed);
    if let State::Connected(mut sender) = std::mem::replace(&mut *state, State::Over) {
        sender.report_dropped();
        sender.link.push(&Message::Flushed);
        sender.link.finish(sender.total_launches);
    }
}

impl Sender {
    fn send(&mut self, news: &News) -> bool {
        let outbox::Contents {
            launches,
            records,
            has_discarded,
            mut dropped,
        } = outbox::take();
        self.has_discarded |= has_discarded;
        self.total_launches += dropped.count + launches.len() as u64;
        if !self.link.has_backlog() {
            self.report_dropped();
        }
        let message = Message::Launched { launches };
        if let Message::Launched { launches } = &message
            && !launches.is_empty()
            && !self.link.offer(&message)
        {
            launches.iter().for_each(|launch| dropped.add(launch));
        }
        self.dropped_launches += dropped.count;
        self.dropped_ids.extend(dropped.ids);
        if self.dropped_ids.len() > MAX_DROPPED_RANGES {
            self.dropped_ids.pop_front();
        }
        for mut records in records {
            for &(least, greatest) in &self.dropped_ids {
                records
                    .records
                    .retain(|it| !(least..=greatest).contains(&it.correlation));
            }
            self.has_discarded |= !self.link.offer(&Message::Recorded { records });
        }
        if news.dropped_records != 0 {
            let count = news.dropped_records;
            self.link.offer(&Message::CuptiDropped { count });
        }
        if news.gap_ns != 0 {
            let duration_ns = news.gap_ns;
            self.link.offer(&Message::GaveWay { duration_ns });
        }
        self.link.flush(self.total_launches)
    }

    fn report_dropped(&mut self) {
        if std::mem::take(&mut self.has_discarded) {
            self.link.push(&Message::Discarded);
        }
        let count = std::mem::take(&mut self.dropped_launches);
        if count != 0 {
            self.link.push(&Message::Dropped { count });
        }
    }
}
