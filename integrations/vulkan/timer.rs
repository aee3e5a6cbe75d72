//! What a device's command buffers and queues share in order to time their work.

use std::ptr::null;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU8, Ordering::Relaxed};

use crate::driver::Driver;
use crate::link::{demand, read_policy};
use crate::reporter::Reporter;
use crate::sharing::KernelTimes;
use crate::storage::{Queries, Storage};
use crate::vk::{self, Handle};
use crate::wire::{CAPTURING, Granularity, Policy, REQUEST_IN_FLIGHT};

/// For when the command's policy cannot be read.
pub const FULL_DETAIL: Policy = Policy {
    granularity: Granularity::Barrier,
    shares_stamps: false,
    threshold_ns: 0,
    samples_parentless_work: true,
    wants_all_work: false,
};

pub struct Timer {
    pub driver: Arc<Driver>,
    pub storage: Storage,
    pub reporter: Arc<Reporter>,
    pub kernel_times: Arc<KernelTimes>,
    policy: Policy,
    demand: &'static AtomicU8,
    /// The program has recorded a render pass. This only matters on `lavapipe`.
    has_render_pass: AtomicBool,
    /// The next command buffer will probably be the only one with work in its batch.
    pub expects_lone_buffer: AtomicBool,
}

impl Timer {
    pub fn new(driver: Driver) -> Self {
        let driver = Arc::new(driver);
        let policy = read_policy().unwrap_or(FULL_DETAIL);
        let kernel_times = Arc::new(KernelTimes::new(policy.threshold_ns));
        Self {
            storage: Storage::new(&driver.hardware),
            reporter: Reporter::start(Arc::clone(&driver), Arc::clone(&kernel_times)),
            driver,
            kernel_times,
            policy,
            demand: demand(),
            has_render_pass: AtomicBool::new(false),
            expects_lone_buffer: AtomicBool::new(false),
        }
    }

    /// What the command wants at this moment. No caller may rely on getting the answer that another got.
    #[inline]
    pub fn policy(&self) -> Policy {
        let demand = self.demand.load(Relaxed);
        let mut policy = self.policy;
        policy.samples_parentless_work |= demand & REQUEST_IN_FLIGHT != 0;
        policy.wants_all_work |= demand & CAPTURING != 0;
        policy.shares_stamps &= !policy.wants_all_work;
        policy
    }

    pub fn note_render_pass(&self) {
        if self.driver.hardware.lavapipe.is_some() {
            self.has_render_pass.store(true, Relaxed);
        }
    }

    /// Whether a timestamp needs the barriers that make `lavapipe` read it at once.
    pub fn must_force_stamp(&self, is_near_pass_in_buffer: bool) -> bool {
        self.driver.hardware.lavapipe.is_some_and(|lavapipe| {
            lavapipe.needs_barriers(is_near_pass_in_buffer, self.has_render_pass.load(Relaxed))
        })
    }

    /// Writes a timestamp to the next of `queries`. It fails if there is no room for one.
    ///
    /// # Safety
    ///
    /// `commands` is of this family, is being recorded by this thread, and is outside a render pass.
    pub unsafe fn write_stamp(
        &self,
        commands: Handle,
        family: u32,
        queries: &mut Queries,
        is_forced: bool,
    ) -> Option<()> {
        let driver = &*self.driver;
        // SAFETY: as the caller has promised. The query is reset by the time that it is written.
        unsafe {
            queries.reserve(driver, &self.storage, commands, family)?;
            let (pool, query) = queries.take_next()?;
            // At the top of the pipe, it would not wait for the work before it.
            (driver.vk.vkCmdWriteTimestamp)(commands, vk::STAGE_BOTTOM_OF_PIPE, pool, query);
            if is_forced {
                // These order nothing. There are two because the driver skips a buffer's last command.
                self.add_barrier(commands, vk::STAGE_TOP_OF_PIPE, vk::STAGE_BOTTOM_OF_PIPE);
                self.add_barrier(commands, vk::STAGE_TOP_OF_PIPE, vk::STAGE_BOTTOM_OF_PIPE);
            }
        }
        Some(())
    }

    /// A barrier between these stages that makes no memory visible.
    ///
    /// # Safety
    ///
    /// `commands` is being recorded by this thread, and is outside a render pass.
    pub unsafe fn add_barrier(&self, commands: Handle, source: u32, destination: u32) {
        let record = self.driver.vk.vkCmdPipelineBarrier;
        // SAFETY: as the caller has promised.
        unsafe {
            record(
                commands,
                source,
                destination,
                0,
                0,
                null(),
                0,
                null(),
                0,
                null(),
            )
        };
    }
}
