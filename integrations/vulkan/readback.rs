//! How the ticks of one batch come back, and what is learned from them.
//!
//! Where the queue can, the copy of the timestamps is part of the program's own batch. It has then
//! run before the program can submit or reset those command buffers again. `vkGetQueryPoolResults` has
//! no such order, and returns the wrong run's times for a buffer that is submitted repeatedly. So it
//! is used only on a queue for transfers, where every query is written just once.

use std::ops::Range;
use std::sync::{Arc, Mutex};

use crate::driver::Driver;
use crate::recording::Recording;
use crate::results::Results;
use crate::sharing::{KernelTimes, Step};
use crate::storage::{Chunk, Queries, Storage};
use crate::sys::lock;
use crate::vk::{self, Handle};

/// Which query a timestamp of a batch was written to.
#[derive(Clone, Copy)]
pub enum Tick {
    /// Among those that the layer added between the program's command buffers.
    Added(u32),
    /// Among those of the batch's timed recordings, one recording after another.
    Recorded(u32),
}

/// The steps whose times can be learned from a batch's ticks.
#[derive(Default)]
pub struct Lessons {
    steps: Vec<Step>,
    /// The number of a timestamp, and the steps between it and the one before it.
    groups: Vec<(usize, Range<usize>)>,
    stamps: usize,
    /// Where the steps since the latest timestamp begin. `None` if their time will not be theirs alone.
    open_group: Option<usize>,
}

impl Lessons {
    pub fn add_step(&mut self, step: Step) {
        self.steps.push(step);
    }

    pub fn add_unplanned_work(&mut self) {
        self.open_group = None;
    }

    pub fn add_stamp(&mut self, is_exact: bool) {
        let end = self.steps.len();
        if is_exact
            && let Some(start) = self.open_group
            && start < end
        {
            self.groups.push((self.stamps, start..end));
        }
        self.stamps += 1;
        self.open_group = is_exact.then_some(end);
    }

    pub fn teach(&self, kernel_times: &KernelTimes, driver: &Driver, ticks: &[u64]) {
        let hardware = &driver.hardware;
        let mask = u64::MAX >> (64 - hardware.valid_bits().clamp(1, 64));
        for (stamp, steps) in &self.groups {
            if let Some(&[start, end]) = ticks.get(stamp.wrapping_sub(1)..=*stamp)
                && let Some(steps) = self.steps.get(steps.clone())
            {
                let elapsed = end.wrapping_sub(start) & mask;
                kernel_times.learn(steps, (elapsed as f32 * hardware.period_ns) as u64);
            }
        }
    }
}

/// No other command buffer may have these queries until their results have been read.
pub struct BatchQueries {
    pub added: Queries,
    pub recordings: Vec<Arc<Recording>>,
}

impl BatchQueries {
    /// Each chunk with the number of its ticks, beginning with the added ones.
    fn chunks(&self) -> impl Iterator<Item = (Chunk, u32)> + Clone {
        let recorded = self.recordings.iter().flat_map(|it| it.queries.chunks());
        self.added.chunks().chain(recorded)
    }
}

pub struct Readback {
    /// `None` if the host has to ask the driver for the ticks.
    pub results: Option<Arc<Results>>,
    /// It is taken once the results are in pages.
    queries: Mutex<Option<BatchQueries>>,
    /// How many chunks of queries the batch has.
    pub chunks: usize,
    added_ticks: u32,
    order: Vec<Tick>,
    pub lessons: Lessons,
}

impl Readback {
    pub fn new(queries: BatchQueries, order: Vec<Tick>, lessons: Lessons) -> Self {
        Self {
            results: None,
            chunks: queries.chunks().count(),
            added_ticks: queries.added.count(),
            queries: Mutex::new(Some(queries)),
            order,
            lessons,
        }
    }

    /// Records the copy of every timestamp to pages, and then of the marker to the first page.
    ///
    /// # Safety
    ///
    /// `commands` is of this family, is being recorded by this thread, and will end the batch.
    pub unsafe fn record_copy(
        &mut self,
        driver: &Driver,
        storage: &Storage,
        commands: Handle,
        family: u32,
    ) -> Option<()> {
        let queries = lock(&self.queries);
        let chunks = queries.as_ref()?.chunks();
        // SAFETY: as the caller has promised. The queue keeps this until the batch has run.
        let results = unsafe { Results::record_copy(driver, storage, commands, family, chunks) }?;
        self.results = Some(Arc::new(results));
        Some(())
    }

    /// The ticks of the batch's timestamps in the order of their execution, if all have been written.
    ///
    /// # Safety
    ///
    /// The batch has been submitted, and the device and its mapped memory are alive.
    pub unsafe fn ticks(&self, driver: &Driver) -> Option<Vec<u64>> {
        // SAFETY: as the caller has promised.
        let by_query = unsafe {
            match &self.results {
                Some(results) => results.ticks().inspect(|_| *lock(&self.queries) = None)?,
                None => self.ask_driver(driver)?,
            }
        };
        let ticks_of = |tick: &Tick| {
            let index = match *tick {
                Tick::Added(index) => index,
                Tick::Recorded(index) => self.added_ticks + index,
            };
            by_query.get(index as usize).copied().unwrap_or(0)
        };
        Some(self.order.iter().map(ticks_of).collect())
    }

    /// The queries stay leased, because the host may reset them again only after the batch's fence.
    unsafe fn ask_driver(&self, driver: &Driver) -> Option<Vec<u64>> {
        let mut ticks = Vec::with_capacity(self.order.len());
        for (Chunk { pool, first }, count) in lock(&self.queries).as_ref()?.chunks() {
            let start = ticks.len();
            ticks.resize(start + count as usize, 0);
            let room = ticks.get_mut(start..)?;
            let (bytes, to) = (size_of_val(room), room.as_mut_ptr());
            let read = driver.vk.vkGetQueryPoolResults;
            // SAFETY: the device is alive, and `room` has a word for each query. It does not wait.
            vk::check(unsafe {
                read(
                    driver.handle,
                    pool,
                    first,
                    count,
                    bytes,
                    to,
                    8,
                    vk::RESULT_64,
                )
            })?;
        }
        Some(ticks)
    }
}
