//! Whose kernels are waiting in cubecl's queues. It is kept on the device's server thread.
//!
//! cubecl queues each launch, and encodes a queue when it is full, when it is read, or when another
//! stream touches its memory. By then nothing says whose a kernel is. So launches are announced
//! here first, and before a sampled request's kernels would wait beside anyone else's, the earlier
//! ones are submitted. Whatever cubecl encodes next then has one possible owner.

use std::thread::ThreadId;
use std::time::{Duration, Instant};

/// An announcement is followed at once by its launch, so one this old is no longer on its way.
const LAUNCH_LIMIT: Duration = Duration::from_secs(5);
/// Beyond this many runs, old ones that belong to no request are forgotten.
const MAX_RUNS: usize = 64;

/// Launches of one owner, from one thread, into one of cubecl's queues.
#[derive(Clone, Debug)]
pub(crate) struct Run<Request> {
    /// `None` for work that is not to be timed.
    pub request: Option<Request>,
    pub queue: u64,
    pub thread: ThreadId,
    /// The thread is burn's own, and launches for every stream.
    pub is_from_runner: bool,
    pub announced: Instant,
}

/// Whose the kernels are that cubecl is encoding.
#[derive(Debug, PartialEq)]
pub(crate) enum Owner<Request> {
    Request(Request),
    Nobody,
    Unknown,
}

/// What to submit before a launch.
#[derive(Debug, PartialEq)]
pub(crate) enum Submit {
    Queues(Vec<u64>),
    AllQueues,
}

#[derive(Debug)]
pub(crate) struct Queued<Request> {
    runs: Vec<Run<Request>>,
    /// Some queue may hold kernels that are not in `runs`. They belong to no request.
    has_forgotten: bool,
    /// The one queue that is being encoded, where that is known.
    pub submitting: Option<u64>,
}

impl<Request: Clone + PartialEq> Queued<Request> {
    pub const fn new() -> Self {
        Self {
            runs: Vec::new(),
            has_forgotten: false,
            submitting: None,
        }
    }

    pub fn to_submit_before(&self, next: &Run<Request>) -> Submit {
        if self.has_forgotten && next.request.is_some() {
            return Submit::AllQueues;
        }
        let others = self.runs.iter().filter(|run| run.request != next.request);
        let mut queues: Vec<_> = others.map(|run| run.queue).collect();
        queues.sort_unstable();
        queues.dedup();
        Submit::Queues(queues)
    }

    /// Adds a launch, once what [`to_submit_before`](Self::to_submit_before) named is submitted.
    /// `is_over` says whether all of a request's launches have reached the server.
    pub fn announce(&mut self, next: Run<Request>, is_over: impl Fn(&Request) -> bool) {
        let is_old = |run: &Run<_>| next.announced.duration_since(run.announced) > LAUNCH_LIMIT;
        self.runs.retain(|run| {
            if run.request == next.request {
                return (run.queue, run.thread) != (next.queue, next.thread);
            }
            // Another thread's last launch may still be behind this announcement.
            run.thread != next.thread && !run.request.as_ref().is_some_and(&is_over) && !is_old(run)
        });
        if next.request.is_some() {
            self.has_forgotten = false;
        } else if self.runs.len() >= MAX_RUNS && self.runs.iter().all(|run| run.request.is_none()) {
            (self.runs).retain(|run| run.thread != next.thread && !is_old(run));
            self.has_forgotten = true;
        }
        self.runs.push(next);
    }

    /// Notes a read, which empties its queue. A launch of the reader's own thread has arrived by now.
    pub fn note_read(&mut self, queue: u64) {
        (self.runs).retain(|run| run.queue != queue || run.is_from_runner);
    }

    pub fn owner(&self) -> Owner<Request> {
        let is_encoded = |run: &&Run<_>| self.submitting.is_none_or(|queue| queue == run.queue);
        let mut requests = self.runs.iter().filter(is_encoded).map(|run| &run.request);
        let first = requests.next().unwrap_or(&None);
        match (first, requests.all(|request| request == first)) {
            (Some(request), true) => Owner::Request(request.clone()),
            (None, true) => Owner::Nobody,
            (_, false) => Owner::Unknown,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::thread;

    use super::*;

    /// A launch from the thread that calls this, as if that were fusion's.
    fn fused(request: Option<char>, queue: u64) -> Run<char> {
        Run {
            request,
            queue,
            thread: thread::current().id(),
            is_from_runner: true,
            announced: Instant::now(),
        }
    }

    fn direct(request: Option<char>, queue: u64) -> Run<char> {
        Run {
            is_from_runner: false,
            ..thread::spawn(move || fused(request, queue)).join().unwrap()
        }
    }

    fn launch(queued: &mut Queued<char>, run: Run<char>) -> Submit {
        let submit = queued.to_submit_before(&run);
        queued.announce(run, |_| false);
        submit
    }

    #[test]
    fn a_queue_is_submitted_only_when_the_owner_changes() {
        let mut queued = Queued::new();
        for (request, queue, submitted) in [
            (None, 1, vec![]),
            (None, 2, vec![]),
            (Some('a'), 3, vec![1, 2]),
            (Some('a'), 3, vec![]),
            (Some('b'), 3, vec![3]),
            (None, 1, vec![3]),
        ] {
            let submit = launch(&mut queued, fused(request, queue));
            assert_eq!(submit, Submit::Queues(submitted));
            assert_eq!(
                queued.owner(),
                request.map_or(Owner::Nobody, Owner::Request)
            );
        }
    }

    #[test]
    fn a_launch_that_may_be_on_its_way_leaves_the_owner_unknown_until_its_read() {
        let mut queued = Queued::new();
        launch(&mut queued, direct(Some('a'), 1));
        launch(&mut queued, fused(Some('b'), 2));
        assert_eq!(queued.owner(), Owner::Unknown);
        queued.submitting = Some(1);
        assert_eq!(queued.owner(), Owner::Request('a'));
        queued.submitting = None;
        queued.note_read(1);
        assert_eq!(queued.owner(), Owner::Request('b'));
    }

    #[test]
    fn work_of_no_request_takes_bounded_memory_and_is_submitted_before_a_request() {
        let mut queued = Queued::new();
        for queue in 0..255 {
            launch(&mut queued, fused(None, queue));
            assert!(queued.runs.len() <= MAX_RUNS);
        }
        assert_eq!(launch(&mut queued, fused(Some('a'), 0)), Submit::AllQueues);
        let again = launch(&mut queued, fused(Some('a'), 0));
        assert_eq!(again, Submit::Queues(vec![]));
    }
}
