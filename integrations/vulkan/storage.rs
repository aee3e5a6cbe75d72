//! The layer's queries, and the mapped memory that their results are copied to. Both are made as
//! needed, up to a limit, and used again and again.

use std::ptr::{null, null_mut};
use std::sync::atomic::{Ordering, fence};
use std::sync::{Arc, Mutex};

use crate::driver::Driver;
use crate::hardware::{Hardware, QueryReset};
use crate::lavapipe::Lavapipe;
use crate::sys::lock;
use crate::vk::{self, Handle, Object, check};

const QUERIES_PER_CHUNK: u32 = 64;
const CHUNKS_PER_POOL: u32 = 32;
/// Results, and then a marker.
const PAGE_BYTES: u64 = Page::MARKER_OFFSET + 8;
const PAGES_PER_BLOCK: u64 = 256;
/// Each limit allows about a million timestamps.
const MAX_POOLS: usize = 512;
const MAX_BLOCKS: usize = 64;

/// Consecutive queries, which one command buffer resets and writes.
#[derive(Clone, Copy)]
pub struct Chunk {
    pub pool: Object,
    pub first: u32,
}

/// Room for as many results as a chunk has queries.
#[derive(Clone, Copy)]
pub struct Page {
    pub buffer: Object,
    pub offset: u64,
    address: usize,
}

/// Every method needs the device to be alive, and the page to be the caller's.
impl Page {
    pub const TICKS: u32 = QUERIES_PER_CHUNK;
    pub const MARKER_OFFSET: u64 = Self::TICKS as u64 * 8;
    pub const MARKER: u32 = 0x7E42_D09E;

    fn marker(&self) -> *mut u32 {
        (self.address + Self::MARKER_OFFSET as usize) as *mut u32
    }

    pub unsafe fn clear_marker(&self) {
        // SAFETY: the memory is mapped, and the device is not writing to this page.
        unsafe { self.marker().write_volatile(0) };
    }

    pub unsafe fn is_marked(&self) -> bool {
        // SAFETY: the memory is mapped and coherent.
        let is_marked = unsafe { self.marker().read_volatile() } == Self::MARKER;
        fence(Ordering::Acquire);
        is_marked
    }

    pub unsafe fn ticks(&self, count: u32) -> &[u64] {
        // SAFETY: the memory is mapped, and the caller has seen the marker that follows the copy.
        unsafe { vk::slice(self.address as *const u64, count.min(Self::TICKS)) }
    }
}

/// The sole use of a chunk or a page, until it is dropped.
pub struct Lease<T: Copy> {
    pub item: T,
    free: Arc<Mutex<Vec<T>>>,
}

impl<T: Copy> Lease<T> {
    fn take(free: &Arc<Mutex<Vec<T>>>, make: impl FnOnce() -> Option<Vec<T>>) -> Option<Self> {
        let spare = lock(free).pop();
        let item = spare.or_else(|| {
            let mut made = make()?;
            let item = made.pop();
            lock(free).append(&mut made);
            item
        })?;
        let free = free.clone();
        Some(Self { item, free })
    }
}

impl<T: Copy> Drop for Lease<T> {
    fn drop(&mut self) {
        lock(&self.free).push(self.item);
    }
}

/// The queries that one command buffer writes, or that the layer adds to one batch.
#[derive(Default)]
pub struct Queries {
    chunks: Vec<Lease<Chunk>>,
    /// How many are written. They fill the chunks in order.
    count: u32,
}

impl Queries {
    pub fn count(&self) -> u32 {
        self.count
    }

    pub fn clear(&mut self) {
        self.chunks.clear();
        self.count = 0;
    }

    /// Each chunk that is used, and how many of its queries are written.
    pub fn chunks(&self) -> impl Iterator<Item = (Chunk, u32)> + Clone {
        let starts = (0..self.count).step_by(QUERIES_PER_CHUNK as usize);
        let counts = starts.map(|start| (self.count - start).min(QUERIES_PER_CHUNK));
        self.chunks.iter().map(|lease| lease.item).zip(counts)
    }

    /// Makes sure that there is a query left which has been reset.
    ///
    /// # Safety
    ///
    /// `commands` is of this family, is being recorded by this thread, and is outside a render pass.
    pub unsafe fn reserve(
        &mut self,
        driver: &Driver,
        storage: &Storage,
        commands: Handle,
        family: u32,
    ) -> Option<()> {
        if self.count < self.chunks.len() as u32 * QUERIES_PER_CHUNK {
            return Some(());
        }
        let lease = storage.chunk(driver, family)?;
        let Chunk { pool, first } = lease.item;
        // SAFETY: as the caller has promised. Nothing else uses a chunk that is leased.
        unsafe {
            match driver.hardware.family(family).query_reset {
                QueryReset::OnDevice => {
                    (driver.vk.vkCmdResetQueryPool)(commands, pool, first, QUERIES_PER_CHUNK)
                }
                QueryReset::OnHost => {
                    (driver.reset_queries?)(driver.handle, pool, first, QUERIES_PER_CHUNK)
                }
            }
        }
        self.chunks.push(lease);
        Some(())
    }

    /// The pool and the index of the query that was reserved.
    pub fn take_next(&mut self) -> Option<(Object, u32)> {
        let Chunk { pool, first } = self.chunks.last()?.item;
        let query = first + self.count % QUERIES_PER_CHUNK;
        self.count += 1;
        Some((pool, query))
    }
}

/// What one queue family uses. A buffer cannot pass between families without a barrier, and their
/// queries may be reset in different ways.
#[derive(Default)]
struct FamilyStorage {
    free_chunks: Arc<Mutex<Vec<Chunk>>>,
    free_pages: Arc<Mutex<Vec<Page>>>,
    /// Each buffer, with its memory.
    blocks: Mutex<Vec<(Object, Object)>>,
}

pub struct Storage {
    pools: Mutex<Vec<Object>>,
    families: Vec<FamilyStorage>,
}

impl Storage {
    pub fn new(hardware: &Hardware) -> Self {
        Self {
            pools: Mutex::default(),
            families: hardware
                .families
                .iter()
                .map(|_| FamilyStorage::default())
                .collect(),
        }
    }

    fn chunk(&self, driver: &Driver, family: u32) -> Option<Lease<Chunk>> {
        Lease::take(&self.families.get(family as usize)?.free_chunks, || {
            let mut pools = lock(&self.pools);
            if pools.len() >= MAX_POOLS {
                return None;
            }
            let spare = driver.hardware.lavapipe.map_or(0, Lavapipe::spare_queries);
            let stride = QUERIES_PER_CHUNK + spare;
            let info = vk::QueryPoolCreateInfo {
                s_type: vk::QUERY_POOL_CREATE_INFO,
                query_type: vk::QUERY_TIMESTAMP,
                query_count: stride * CHUNKS_PER_POOL,
                ..Default::default()
            };
            let mut pool = 0;
            // SAFETY: the program is using the device, so it is alive.
            check(unsafe {
                (driver.vk.vkCreateQueryPool)(driver.handle, &info, null(), &mut pool)
            })?;
            pools.push(pool);
            let firsts = (0..CHUNKS_PER_POOL).map(|index| index * stride);
            Some(firsts.map(|first| Chunk { pool, first }).collect())
        })
    }

    pub fn page(&self, driver: &Driver, family: u32) -> Option<Lease<Page>> {
        let family = self.families.get(family as usize)?;
        Lease::take(&family.free_pages, || {
            let mut blocks = lock(&family.blocks);
            if blocks.len() >= MAX_BLOCKS {
                return None;
            }
            let mut block = (0, 0);
            // SAFETY: the program is using the device, so it is alive.
            let Some(address) = (unsafe { map_block(driver, &mut block) }) else {
                // SAFETY: nothing has used the block.
                unsafe { destroy_block(driver, block) };
                return None;
            };
            blocks.push(block);
            let page = |offset| Page {
                buffer: block.0,
                offset,
                address: address + offset as usize,
            };
            Some(
                (0..PAGES_PER_BLOCK)
                    .map(|index| page(index * PAGE_BYTES))
                    .collect(),
            )
        })
    }

    /// # Safety
    ///
    /// Neither the device nor any thread uses the storage any more.
    pub unsafe fn destroy(&self, driver: &Driver) {
        // SAFETY: as the caller has promised.
        unsafe {
            for pool in lock(&self.pools).drain(..) {
                (driver.vk.vkDestroyQueryPool)(driver.handle, pool, null());
            }
            for family in &self.families {
                (lock(&family.blocks).drain(..)).for_each(|block| destroy_block(driver, block));
            }
        }
    }
}

/// Makes a buffer and its memory, and returns their address. What was made is left in `block`.
unsafe fn map_block(driver: &Driver, (buffer, memory): &mut (Object, Object)) -> Option<usize> {
    const READABLE: u32 = vk::MEMORY_HOST_VISIBLE | vk::MEMORY_HOST_COHERENT;
    let (functions, handle) = (&driver.vk, driver.handle);
    let size = PAGE_BYTES * PAGES_PER_BLOCK;
    let info = vk::BufferCreateInfo {
        s_type: vk::BUFFER_CREATE_INFO,
        size,
        usage: vk::USAGE_TRANSFER_DST,
        ..Default::default()
    };
    let (mut made, mut needs, mut address) = (0, vk::MemoryRequirements::default(), null_mut());
    // SAFETY: the device is alive, and each call gets what the one before it made.
    unsafe {
        check((functions.vkCreateBuffer)(handle, &info, null(), &mut made))?;
        *buffer = made;
        (functions.vkGetBufferMemoryRequirements)(handle, *buffer, &mut needs);
        let with = |wanted: u32| {
            let mut types = (0u32..).zip(&driver.hardware.memory_types);
            types.find(|&(index, flags)| {
                needs.memory_type_bits >> index & 1 != 0 && flags & wanted == wanted
            })
        };
        let info = vk::MemoryAllocateInfo {
            s_type: vk::MEMORY_ALLOCATE_INFO,
            allocation_size: needs.size,
            memory_type_index: with(READABLE | vk::MEMORY_HOST_CACHED)
                .or(with(READABLE))?
                .0,
            ..Default::default()
        };
        check((functions.vkAllocateMemory)(
            handle,
            &info,
            null(),
            &mut made,
        ))?;
        *memory = made;
        check((functions.vkBindBufferMemory)(handle, *buffer, *memory, 0))?;
        check((functions.vkMapMemory)(
            handle,
            *memory,
            0,
            size,
            0,
            &mut address,
        ))?;
    }
    Some(address as usize)
}

unsafe fn destroy_block(driver: &Driver, (buffer, memory): (Object, Object)) {
    // SAFETY: each is null or the layer's own, and not in use.
    unsafe {
        (driver.vk.vkDestroyBuffer)(driver.handle, buffer, null());
        (driver.vk.vkFreeMemory)(driver.handle, memory, null());
    }
}
