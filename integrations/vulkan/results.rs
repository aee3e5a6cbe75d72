//! Copies timestamps to memory that the host can read, and tells when they are there.

use std::ptr::null;

use crate::driver::Driver;
use crate::storage::{Chunk, Lease, Page, Storage};
use crate::vk::{self, Handle};

/// The pages of one copy, each with the number of its ticks. The first holds the marker.
pub struct Results(Vec<(Lease<Page>, u32)>);

impl Results {
    /// Records the copy of so many ticks of each chunk, and then of the marker. If there is no room, it
    /// records nothing.
    ///
    /// # Safety
    ///
    /// `commands` is of this family, is being recorded by this thread, is outside a render pass, and runs
    /// after all those queries are written. The result outlives that run.
    pub unsafe fn record_copy(
        driver: &Driver,
        storage: &Storage,
        commands: Handle,
        family: u32,
        mut chunks: impl Iterator<Item = (Chunk, u32)> + Clone,
    ) -> Option<Self> {
        // A command buffer often has only one tick, so chunks share a page while they fit.
        let mut pages: Vec<(Lease<Page>, u32)> = Vec::new();
        for (_, count) in chunks.clone() {
            match pages.last_mut() {
                Some((_, filled)) if *filled + count <= Page::TICKS => *filled += count,
                _ => pages.push((storage.page(driver, family)?, count)),
            }
        }
        let functions = &driver.vk;
        // SAFETY: as the caller has promised, and the pages are leased. The copies can wait, because
        // every query that they name is written.
        unsafe {
            for (page, filled) in &pages {
                let mut copied = 0;
                while copied < *filled {
                    let (Chunk { pool, first }, count) = chunks.next()?;
                    let offset = page.item.offset + u64::from(copied) * 8;
                    let copy = functions.vkCmdCopyQueryPoolResults;
                    let flags = vk::RESULT_64 | vk::RESULT_WAIT;
                    copy(
                        commands,
                        pool,
                        first,
                        count,
                        page.item.buffer,
                        offset,
                        8,
                        flags,
                    );
                    copied += count;
                }
            }
            let after_writes = |stages, dst_access_mask| {
                let barrier = vk::MemoryBarrier {
                    s_type: vk::MEMORY_BARRIER,
                    p_next: null(),
                    src_access_mask: vk::ACCESS_TRANSFER_WRITE,
                    dst_access_mask,
                };
                let record = functions.vkCmdPipelineBarrier;
                record(
                    commands,
                    vk::STAGE_TRANSFER,
                    stages,
                    0,
                    1,
                    &barrier,
                    0,
                    null(),
                    0,
                    null(),
                );
            };
            let first = pages.first()?.0.item;
            first.clear_marker();
            after_writes(
                vk::STAGE_TRANSFER | vk::STAGE_HOST,
                vk::ACCESS_TRANSFER_WRITE | vk::ACCESS_HOST_READ,
            );
            let offset = first.offset + Page::MARKER_OFFSET;
            (functions.vkCmdFillBuffer)(commands, first.buffer, offset, 4, Page::MARKER);
            after_writes(vk::STAGE_HOST, vk::ACCESS_HOST_READ);
        }
        Some(Self(pages))
    }

    /// `None` until the copy has run.
    ///
    /// # Safety
    ///
    /// The device and its mapped memory are alive.
    pub unsafe fn ticks(&self) -> Option<Vec<u64>> {
        // SAFETY: the memory is mapped.
        if !unsafe { self.0.first()?.0.item.is_marked() } {
            return None;
        }
        let mut ticks = Vec::new();
        for (page, count) in &self.0 {
            // SAFETY: the memory is mapped, and the marker has been seen.
            ticks.extend_from_slice(unsafe { page.item.ticks(*count) });
        }
        Some(ticks)
    }
}
