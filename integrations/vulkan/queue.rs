//! One of the program's queues: the command buffers that the layer adds to its batches.

use std::collections::VecDeque;
use std::ptr::null;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use crate::abi::Answer;
use crate::driver::Driver;
use crate::hardware::QueryReset;
use crate::lavapipe::Lavapipe;
use crate::listing::{Listing, Submit};
use crate::naming::LabelStack;
use crate::readback::{BatchQueries, Readback};
use crate::recording::Recording;
use crate::storage::Queries;
use crate::timer::Timer;
use crate::vk::{self, Handle, Object, check};
use crate::wire::{Batch, Untimed};
use crate::{parent, pause};

/// A fence takes a submit of its own, so one serves this many batches.
const BATCHES_PER_FENCE: usize = 16;
/// Or so many chunks of queries, with their pages. wgpu makes a command buffer for each pass, and each
/// that has work takes a chunk, so a few large batches would otherwise hold all that there are.
const CHUNKS_PER_FENCE: usize = 256;
/// After so many batches in a row with one buffer of work, the next is expected to be like them.
const LONE_BUFFERS_TO_EXPECT: u32 = 4;
const DESTROY_WAIT_NS: u64 = 5_000_000_000;

/// What the layer adds to one batch.
pub struct Additions {
    /// Each with the position among the program's command buffers before which it goes.
    pub buffers: Vec<(usize, Handle)>,
    pub readback: Arc<Readback>,
}

pub struct Queue {
    handle: Handle,
    family: u32,
    /// Its number among the device's queues.
    number: u32,
    /// Those of the queue itself. The ones in command buffers are events.
    pub labels: LabelStack,
    /// A render pass has been submitted to it.
    has_rendered: bool,
    lone_buffers: u32,
    pool: Object,
    spare: Vec<Handle>,
    /// Submitted since the latest fence.
    unfenced: Vec<Additions>,
    fenced: VecDeque<(Object, Vec<Additions>)>,
}

/// The unsafe methods need the program to have given the queue to this thread, as in a submit.
impl Queue {
    pub fn new(handle: Handle, family: u32, number: u32) -> Self {
        Self {
            handle,
            family,
            number,
            labels: LabelStack::default(),
            has_rendered: false,
            lone_buffers: 0,
            pool: 0,
            spare: Vec::new(),
            unfenced: Vec::new(),
            fenced: VecDeque::new(),
        }
    }

    /// Lists a batch's events, and records what is needed to time them. `buffers` has each recording
    /// with its position among the batch's `buffer_count` command buffers. `obstacle` is a reason why
    /// nothing can be added to the batch.
    pub unsafe fn prepare(
        &mut self,
        timer: &Timer,
        buffers: &[(usize, Arc<Recording>)],
        buffer_count: usize,
        parent: Answer,
        obstacle: Option<Untimed>,
    ) -> (Batch, Option<Additions>) {
        let lavapipe = timer.driver.hardware.lavapipe;
        let submit = Submit {
            policy: timer.policy(),
            parent,
            is_paused: pause::covers_this_thread(),
            label: self.labels.named().last(),
            is_spoiled_by_rendering: lavapipe.is_some_and(Lavapipe::is_spoiled_by_rendering),
        };
        let mut listing = Listing::of(&submit, buffers, buffer_count, self.has_rendered);
        self.has_rendered = listing.has_rendered;
        let of_recordings = || buffers.iter().find_map(|(_, recording)| recording.obstacle);
        let mut batch = Batch {
            id: 0,
            obstacle: obstacle.or_else(of_recordings),
            queue: self.number,
            submitted_ns: 0,
            may_have_parents: parent::may_be_given(),
            events: std::mem::take(&mut listing.events),
        };
        if batch.obstacle.is_some() || listing.ticks.is_empty() {
            return (batch, None);
        }
        self.lone_buffers = match listing.buffers_with_work {
            1 => self.lone_buffers.saturating_add(1),
            _ => 0,
        };
        let is_expected = self.lone_buffers >= LONE_BUFFERS_TO_EXPECT;
        timer.expects_lone_buffer.store(is_expected, Relaxed);
        let mut added = Vec::new();
        // SAFETY: as the caller has promised.
        if let Some(readback) = unsafe { self.record(timer, listing, buffer_count, &mut added) } {
            let additions = Additions {
                buffers: added,
                readback: Arc::new(readback),
            };
            return (batch, Some(additions));
        }
        for (_, commands) in added {
            // SAFETY: it is this queue's own. It may be half recorded, so it cannot simply begin again.
            unsafe { (timer.driver.vk.vkResetCommandBuffer)(commands, 0) };
            self.spare.push(commands);
        }
        batch.obstacle = Some(Untimed::Resources);
        (batch, None)
    }

    /// Records the layer's own command buffers. They are put in `added` even if it fails.
    unsafe fn record(
        &mut self,
        timer: &Timer,
        listing: Listing,
        buffer_count: usize,
        added: &mut Vec<(usize, Handle)>,
    ) -> Option<Readback> {
        let driver = &*timer.driver;
        let mut queries = Queries::default();
        // SAFETY: the command buffers are this queue's own, and are not pending.
        unsafe {
            for &position in &listing.added_stamps {
                let commands = self.begin(driver)?;
                added.push((position, commands));
                timer.write_stamp(
                    commands,
                    self.family,
                    &mut queries,
                    timer.must_force_stamp(false),
                )?;
            }
            let queries = BatchQueries {
                added: queries,
                recordings: listing.timed,
            };
            let mut readback = Readback::new(queries, listing.ticks, listing.lessons);
            readback.results = listing.own_results;
            let can_copy = driver.hardware.family(self.family).query_reset == QueryReset::OnDevice;
            if can_copy && readback.results.is_none() {
                if added.last()?.0 != buffer_count {
                    added.push((buffer_count, self.begin(driver)?));
                }
                readback.record_copy(driver, &timer.storage, added.last()?.1, self.family)?;
            }
            for &(_, commands) in added.iter() {
                check((driver.vk.vkEndCommandBuffer)(commands))?;
            }
            Some(readback)
        }
    }

    unsafe fn begin(&mut self, driver: &Driver) -> Option<Handle> {
        let info = vk::CommandBufferBeginInfo {
            s_type: vk::COMMAND_BUFFER_BEGIN_INFO,
            flags: vk::ONE_TIME_SUBMIT,
            ..Default::default()
        };
        // SAFETY: the pool is this queue's own, and a spare buffer's fence has been seen.
        unsafe {
            let commands = self.spare.pop().or_else(|| self.allocate(driver))?;
            check((driver.vk.vkBeginCommandBuffer)(commands, &info))?;
            Some(commands)
        }
    }

    unsafe fn allocate(&mut self, driver: &Driver) -> Option<Handle> {
        let (functions, mut pool, mut commands) = (&driver.vk, self.pool, 0);
        // SAFETY: the device is alive, and the pool is this queue's own.
        unsafe {
            if pool == 0 {
                let info = vk::CommandPoolCreateInfo {
                    s_type: vk::COMMAND_POOL_CREATE_INFO,
                    flags: vk::POOL_RESET_COMMAND_BUFFER,
                    queue_family_index: self.family,
                    ..Default::default()
                };
                check((functions.vkCreateCommandPool)(
                    driver.handle,
                    &info,
                    null(),
                    &mut pool,
                ))?;
                self.pool = pool;
            }
            let info = vk::CommandBufferAllocateInfo {
                s_type: vk::COMMAND_BUFFER_ALLOCATE_INFO,
                command_pool: pool,
                command_buffer_count: 1,
                ..Default::default()
            };
            check((functions.vkAllocateCommandBuffers)(
                driver.handle,
                &info,
                &mut commands,
            ))?;
            // The loader does this for the program's buffers. Layers below find their device by it.
            (commands as *mut usize).write(vk::dispatch_key(driver.handle)?);
        }
        Some(commands)
    }

    /// Holds what has been submitted until a fence shows that it can be used again.
    pub unsafe fn keep(&mut self, driver: &Driver, additions: impl Iterator<Item = Additions>) {
        let functions = &driver.vk;
        // SAFETY: as the caller has promised. The fences are this queue's own.
        unsafe {
            while let Some((fence, done)) = self.fenced.pop_front_if(|(fence, _)| {
                (functions.vkGetFenceStatus)(driver.handle, *fence) == vk::SUCCESS
            }) {
                (functions.vkDestroyFence)(driver.handle, fence, null());
                for additions in done {
                    self.spare
                        .extend(additions.buffers.iter().map(|&(_, commands)| commands));
                }
            }
            self.unfenced
                .extend(additions.filter(|own| !own.buffers.is_empty()));
            let chunks = self.unfenced.iter().map(|batch| batch.readback.chunks);
            if self.unfenced.len() < BATCHES_PER_FENCE && chunks.sum::<usize>() < CHUNKS_PER_FENCE {
                return;
            }
            let info = vk::FenceCreateInfo {
                s_type: vk::FENCE_CREATE_INFO,
                ..Default::default()
            };
            let mut fence = 0;
            if (functions.vkCreateFence)(driver.handle, &info, null(), &mut fence) != vk::SUCCESS {
                return;
            }
            match (functions.vkQueueSubmit)(self.handle, 0, null(), fence) {
                vk::SUCCESS => (self.fenced).push_back((fence, std::mem::take(&mut self.unfenced))),
                _ => (functions.vkDestroyFence)(driver.handle, fence, null()),
            }
        }
    }

    pub unsafe fn destroy(&mut self, driver: &Driver) {
        let functions = &driver.vk;
        // SAFETY: the program's batches are done. Only the layer's empty submits may not be.
        unsafe {
            for (fence, _) in self.fenced.drain(..).rev() {
                (functions.vkWaitForFences)(driver.handle, 1, &fence, 1, DESTROY_WAIT_NS);
                (functions.vkDestroyFence)(driver.handle, fence, null());
            }
            (functions.vkDestroyCommandPool)(driver.handle, self.pool, null());
        }
    }
}
