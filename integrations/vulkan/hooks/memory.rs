//! Which buffers are on the host's side, so that a copy has a direction.

use std::collections::HashMap;

use crate::sys::lock;
use crate::vk::{self, Object, Opaque, Status};

#[derive(Clone, Copy, Default)]
pub struct Buffer {
    is_only_for_copies: bool,
    /// It is in the host's memory, or it is a staging buffer in memory that both sides share.
    pub is_on_host: bool,
    /// A tenzr front end in the program resolves its timestamps into it.
    pub holds_own_timestamps: bool,
}

#[derive(Default)]
pub struct Buffers {
    /// The property flags of each allocation.
    memory: HashMap<Object, u32>,
    pub buffers: HashMap<Object, Buffer>,
}

impl Buffers {
    fn bind(&mut self, buffer: Object, memory: Object) {
        if let Some((buffer, flags)) = self.buffers.get_mut(&buffer).zip(self.memory.get(&memory)) {
            let is_staging = buffer.is_only_for_copies && flags & vk::MEMORY_HOST_VISIBLE != 0;
            buffer.is_on_host = is_staging || flags & vk::MEMORY_DEVICE_LOCAL == 0;
        }
    }
}

hooks! { memory:
    [vkAllocateMemory](
        device, next; handle, info: &vk::MemoryAllocateInfo, allocator: Opaque, memory: *mut Object
    ) -> Status {
        let status = next(handle, info, allocator, memory);
        if status == vk::SUCCESS
            && let Some(&flags) = device.hardware.memory_types.get(info.memory_type_index as usize)
        {
            lock(&device.buffers).memory.insert(*memory, flags);
        }
        status
    }

    [vkFreeMemory](device, next; handle, memory: Object, allocator: Opaque) {
        lock(&device.buffers).memory.remove(&memory);
        next(handle, memory, allocator);
    }

    [vkCreateBuffer](
        device, next; handle, info: &vk::BufferCreateInfo, allocator: Opaque, buffer: *mut Object
    ) -> Status {
        let status = next(handle, info, allocator, buffer);
        if status == vk::SUCCESS {
            let other_uses = info.usage & !(vk::USAGE_TRANSFER_SRC | vk::USAGE_TRANSFER_DST);
            let state = Buffer { is_only_for_copies: other_uses == 0, ..Buffer::default() };
            lock(&device.buffers).buffers.insert(*buffer, state);
        }
        status
    }

    [vkDestroyBuffer](device, next; handle, buffer: Object, allocator: Opaque) {
        lock(&device.buffers).buffers.remove(&buffer);
        next(handle, buffer, allocator);
    }

    [vkBindBufferMemory](device, next; handle, buffer: Object, memory: Object, offset: u64) -> Status {
        lock(&device.buffers).bind(buffer, memory);
        next(handle, buffer, memory, offset)
    }

    [vkBindBufferMemory2, vkBindBufferMemory2KHR](
        device, next; handle, count: u32, infos: *const vk::BindBufferMemoryInfo
    ) -> Status {
        for info in vk::slice(infos, count) {
            lock(&device.buffers).bind(info.buffer, info.memory);
        }
        next(handle, count, infos)
    }
}
