//! The spans that this thread is in, and what kind of thread it is.

use std::cell::RefCell;
use std::sync::Arc;
use std::thread::ThreadId;
use std::time::Duration;

use tracing_core::span::Id;

use crate::frames::{Exit, Frame};
use crate::summary::FrameLog;

/// Whose work a span is, if it begins directly inside an entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Inside {
    /// The entry's own.
    Own,
    /// A task's, of either frame: the thread runs the pool's tasks while it waits.
    AnyTask,
    /// Nobody knows, or it is not wanted.
    Hidden,
}

pub(crate) struct Entry {
    pub id: Id,
    pub inside: Inside,
    /// The thread that drives this part of a frame: the main thread or the render thread. It is
    /// `None` outside frames.
    pub driver: Option<ThreadId>,
    /// Set on the outermost entry of each part of a frame.
    pub frame: Option<Arc<Frame>>,
    /// That of the frame which this is part of.
    pub log: Option<Arc<FrameLog>>,
    /// The time of the systems that have run inside it, on this thread.
    pub inner_time: Duration,
    /// Whether a schedule has run inside it.
    pub has_schedule: bool,
    pub exit: Exit,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Pool {
    /// It runs systems, and the tasks that they wait for.
    Compute,
    /// It runs tasks that outlast frames, and never a scheduled system.
    Background,
}

thread_local! {
    static ENTRIES: RefCell<Vec<Entry>> = const { RefCell::new(Vec::new()) };
    static POOL: Option<Pool> = match std::thread::current().name() {
        Some(name) if name.starts_with("Compute Task Pool") => Some(Pool::Compute),
        Some(name) if name.contains("Task Pool") => Some(Pool::Background),
        _ => None,
    };
}

/// Gives `None` while the thread's locals are being destroyed. `visit` must not use `tracing`.
fn with_entries<T>(visit: impl FnOnce(&mut Vec<Entry>) -> Option<T>) -> Option<T> {
    let visited = ENTRIES.try_with(|entries| visit(&mut *entries.try_borrow_mut().ok()?));
    visited.ok()?
}

/// Which of Bevy's pools this thread is in.
pub(crate) fn pool() -> Option<Pool> {
    POOL.try_with(|pool| *pool).ok()?
}

pub(crate) fn push(entry: Entry) {
    with_entries(|entries| {
        entries.push(entry);
        Some(())
    });
}

pub(crate) fn remove(id: &Id) -> Option<Entry> {
    with_entries(|entries| {
        let index = entries.iter().rposition(|entry| entry.id == *id)?;
        Some(entries.remove(index))
    })
}

pub(crate) fn inside() -> Option<Inside> {
    with_entries(|entries| Some(entries.last()?.inside))
}

/// A hidden entry, in the same part of a frame as this thread's innermost one.
pub(crate) fn entry_for(id: Id) -> Entry {
    let outer = with_entries(|entries| entries.last().map(|it| (it.driver, it.log.clone())));
    let (driver, log) = outer.unwrap_or_default();
    Entry {
        id,
        inside: Inside::Hidden,
        driver,
        frame: None,
        log,
        inner_time: Duration::ZERO,
        has_schedule: false,
        exit: Exit::Nothing,
    }
}

/// Changes the innermost entry for which a run was begun.
pub(crate) fn change_outer_run(change: impl FnOnce(&mut Entry)) {
    with_entries(|entries| {
        let is_run = |entry: &&mut Entry| matches!(entry.exit, Exit::End(..));
        change(entries.iter_mut().rfind(is_run)?);
        Some(())
    });
}

/// The frame that this thread drives.
pub(crate) fn frame() -> Option<Arc<Frame>> {
    with_entries(|entries| entries.iter().rev().find_map(|entry| entry.frame.clone()))
}
