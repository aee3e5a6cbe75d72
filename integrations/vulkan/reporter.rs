//! Tells the command what one device was given and what it has finished.
//!
//! Finished work is sent before the program's wait for it returns. So a crash keeps it, and its
//! time of completion is no later than the one that the program saw. Only news of unsampled work, which
//! is in no trace, is left to the device's thread: waking the command costs more than timing it does.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use crate::driver::Driver;
use crate::link::{Link, demand};
use crate::readback::Readback;
use crate::sharing::KernelTimes;
use crate::sys::{self, lock, now_ns};
use crate::vk;
use crate::wire::{Batch, Event, Message};

const POLL_INTERVAL: Duration = Duration::from_millis(5);
/// So much news of unsampled work is sent at once, in case there is no thread.
const MAX_UNHURRIED_BYTES: usize = 16 << 10;
const CLOCK_INTERVAL_NS: u64 = 10_000_000;
/// A reading of the clock that took longer than this was interrupted, and is tried again.
const GOOD_READING_NS: u64 = 10_000;
const CLOCK_ATTEMPTS: usize = 3;
const EXIT_POLL_INTERVAL: Duration = Duration::from_millis(1);

struct Pending {
    id: u64,
    readback: Arc<Readback>,
    /// It may be in a trace.
    is_urgent: bool,
}

struct State {
    link: Link,
    /// The backlog has something that is to be sent at once.
    is_urgent: bool,
    /// For each queue, its batches on the device.
    pending: Vec<VecDeque<Pending>>,
    next_id: u64,
    /// All the work that has been submitted, and the part that was dropped and is yet to be reported.
    total_work: u64,
    dropped: u64,
    clock_read_ns: u64,
    is_thread_idle: bool,
}

pub struct Reporter {
    driver: Arc<Driver>,
    kernel_times: Arc<KernelTimes>,
    /// `None` once the command, the device or the process has gone. While it is `Some` and locked,
    /// the device and its mapped memory are alive.
    state: Mutex<Option<State>>,
    is_open: AtomicBool,
    has_work: Condvar,
}

impl Reporter {
    pub fn start(driver: Arc<Driver>, kernel_times: Arc<KernelTimes>) -> Arc<Self> {
        let hardware = &driver.hardware;
        let state = Link::connect().map(|mut link| {
            link.push(&Message::Device {
                name: hardware.name.clone(),
                uuid: u128::from_be_bytes(hardware.uuid),
                program: sys::program_name(),
                period_ns: hardware.period_ns,
                valid_bits: hardware.valid_bits(),
                link_id: link.id,
            });
            link.flush(0);
            State {
                link,
                is_urgent: false,
                pending: Vec::new(),
                next_id: 0,
                total_work: 0,
                dropped: 0,
                clock_read_ns: 0,
                is_thread_idle: false,
            }
        });
        let reporter = Arc::new(Self {
            driver,
            kernel_times,
            is_open: AtomicBool::new(state.is_some()),
            state: Mutex::new(state),
            has_work: Condvar::new(),
        });
        if reporter.is_open() {
            let reporter = reporter.clone();
            sys::spawn("tenzr-vulkan", move || reporter.watch());
        }
        reporter
    }

    /// Whether anything is worth timing.
    pub fn is_open(&self) -> bool {
        self.is_open.load(Relaxed)
    }

    pub fn submitted(&self, batches: impl Iterator<Item = (Batch, Option<Arc<Readback>>)>) {
        self.update(|state| {
            for (mut batch, readback) in batches.filter(|(batch, _)| !batch.events.is_empty()) {
                state.next_id += 1;
                batch.id = state.next_id;
                let queue = batch.queue as usize;
                let work = count_work(&batch.events);
                state.total_work += work;
                // Unsampled work can still go under a request that has come since it was recorded.
                let is_urgent = work != 0 || demand().load(Relaxed) != 0;
                state.is_urgent |= is_urgent;
                if !state.link.offer(&Message::Submitted { batch }) {
                    state.dropped += work;
                    continue;
                }
                let queues = state.pending.len().max(queue + 1);
                state.pending.resize_with(queues, VecDeque::new);
                if let Some((pending, readback)) = state.pending.get_mut(queue).zip(readback) {
                    pending.push_back(Pending {
                        id: state.next_id,
                        readback,
                        is_urgent,
                    });
                }
            }
            self.read_clock(state);
            self.gather(state);
        });
    }

    pub fn presented(&self) {
        let time_ns = now_ns();
        self.update(|state| state.is_urgent |= state.link.offer(&Message::Presented { time_ns }));
    }

    /// Follows every call that may show the program a completion, or the loss of the device.
    pub fn observe(&self, status: vk::Status) {
        match status {
            vk::SUCCESS => self.update(|state| self.gather(state)),
            vk::ERROR_DEVICE_LOST => {
                self.close_after(|state| state.link.push(&Message::DeviceLost))
            }
            _ => {}
        }
    }

    /// Waits until the device has finished the batches that it has now, or the time is used up.
    pub fn wait_for_device(&self, time_left: &mut Duration) {
        let Some(last_id) = lock(&self.state).as_ref().map(|state| state.next_id) else {
            return;
        };
        loop {
            let mut is_running = false;
            self.update(|state| {
                self.gather(state);
                let mut oldest = state.pending.iter().filter_map(VecDeque::front);
                is_running = oldest.any(|batch| batch.id <= last_id);
            });
            if !is_running || time_left.is_zero() {
                return;
            }
            let started = Instant::now();
            std::thread::sleep(EXIT_POLL_INTERVAL);
            *time_left = time_left.saturating_sub(started.elapsed().max(EXIT_POLL_INTERVAL));
        }
    }

    pub fn close(&self) {
        self.close_after(|state| self.gather(state));
    }

    fn close_after(&self, last: impl FnOnce(&mut State)) {
        let mut guard = lock(&self.state);
        self.is_open.store(false, Relaxed);
        self.has_work.notify_one();
        if let Some(mut state) = guard.take() {
            last(&mut state);
            state.report_dropped();
            state.link.finish(state.total_work);
        }
    }

    /// Makes a change, and sends what it has led to.
    fn update(&self, change: impl FnOnce(&mut State)) {
        let mut guard = lock(&self.state);
        let Some(state) = &mut *guard else { return };
        change(state);
        let is_due = std::mem::take(&mut state.is_urgent)
            || state.link.backlog_bytes() > MAX_UNHURRIED_BYTES;
        let is_connected = !is_due || state.flush();
        if state.is_thread_idle && (state.is_busy() || !is_connected) {
            state.is_thread_idle = false;
            self.has_work.notify_one();
        }
        if !is_connected {
            self.is_open.store(false, Relaxed);
            *guard = None;
        }
    }

    /// Puts the ticks of finished batches in the backlog, after a fresh reading of the clock.
    fn gather(&self, state: &mut State) {
        let mut finished = Vec::new();
        for pending in &mut state.pending {
            while let Some(Pending { readback, .. }) = pending.front()
                // SAFETY: there is a `State`, so the device and its memory are alive.
                && let Some(ticks) = unsafe { readback.ticks(&self.driver) }
            {
                finished.extend(pending.pop_front().map(|batch| (batch, ticks)));
            }
        }
        if finished.is_empty() {
            return;
        }
        let seen_ns = now_ns();
        self.read_clock(state);
        for (
            Pending {
                id,
                readback,
                is_urgent,
            },
            ticks,
        ) in finished
        {
            state.is_urgent |= is_urgent;
            readback
                .lessons
                .teach(&self.kernel_times, &self.driver, &ticks);
            state.link.push(&Message::Finished { id, seen_ns, ticks });
        }
    }

    /// Asks for the device's time alone, between two readings of the host's. No queue need be idle.
    fn read_clock(&self, state: &mut State) {
        let is_due = now_ns().saturating_sub(state.clock_read_ns) >= CLOCK_INTERVAL_NS;
        let Some(calibrate) = self.driver.calibrate.filter(|_| is_due) else {
            return;
        };
        let device_domain = vk::CalibratedTimestampInfoKHR {
            s_type: vk::CALIBRATED_TIMESTAMP_INFO,
            ..Default::default()
        };
        for _ in 0..CLOCK_ATTEMPTS {
            let (mut ticks, mut deviation, before_ns) = (0, 0, now_ns());
            // SAFETY: there is a `State`, so the device is alive. It has the extension.
            let status = unsafe {
                calibrate(
                    self.driver.handle,
                    1,
                    &device_domain,
                    &mut ticks,
                    &mut deviation,
                )
            };
            let after_ns = now_ns();
            state.clock_read_ns = after_ns;
            if status != vk::SUCCESS {
                return;
            }
            state.link.offer(&Message::Clock {
                before_ns,
                ticks,
                after_ns,
            });
            if after_ns - before_ns <= GOOD_READING_NS {
                return;
            }
        }
    }

    /// The device's thread, for work that the program does not wait for.
    fn watch(&self) {
        loop {
            let is_idle = |state: &mut Option<State>| {
                state.as_mut().is_some_and(|state| {
                    state.is_thread_idle = !state.is_busy();
                    state.is_thread_idle
                })
            };
            let guard = self.has_work.wait_while(lock(&self.state), is_idle);
            if guard.unwrap_or_else(PoisonError::into_inner).is_none() {
                return;
            }
            std::thread::sleep(POLL_INTERVAL);
            self.update(|state| {
                self.gather(state);
                state.is_urgent = true;
            });
        }
    }
}

impl State {
    /// Returns false if the command has gone.
    fn flush(&mut self) -> bool {
        let is_connected = self.link.flush(self.total_work);
        // Drops are gathered for as long as there is a backlog, whose count covers them.
        if is_connected && self.dropped != 0 && !self.link.has_backlog() {
            self.report_dropped();
            return self.link.flush(self.total_work);
        }
        is_connected
    }

    fn report_dropped(&mut self) {
        let count = std::mem::take(&mut self.dropped);
        self.link.push(&Message::Dropped { count });
    }

    fn is_busy(&self) -> bool {
        self.link.has_backlog() || self.pending.iter().any(|pending| !pending.is_empty())
    }
}

fn count_work(events: &[Event]) -> u64 {
    let counts = events.iter().map(|event| match event {
        Event::Work { work } => u64::from(work.kind.count()),
        _ => 0,
    });
    counts.sum()
}
