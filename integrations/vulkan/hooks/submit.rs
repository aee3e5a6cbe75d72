//! Submits and their labels, and the calls through which a program learns that they are done.

use std::sync::{Arc, Mutex};

use crate::device::Device;
use crate::queue::Queue;
use crate::sys::{lock, now_ns, read};
use crate::vk::{self, Handle, Object, Opaque, Status};
use crate::wire::Untimed;
use crate::{exit, parent};

/// `VkSubmitInfo` or `VkSubmitInfo2`. The methods need it to be part of a valid submit.
trait SubmitInfo: Copy {
    type Entry: Copy;

    fn entry(commands: Handle) -> Self::Entry;
    fn command_buffer(entry: &Self::Entry) -> Handle;
    unsafe fn entries(&self) -> &[Self::Entry];
    fn set_entries(&mut self, entries: &[Self::Entry]);
    /// Whether it has a list with a device mask for each command buffer.
    unsafe fn has_device_masks(&self) -> bool;
}

impl SubmitInfo for vk::SubmitInfo {
    type Entry = Handle;

    fn entry(commands: Handle) -> Handle {
        commands
    }

    fn command_buffer(entry: &Handle) -> Handle {
        *entry
    }

    unsafe fn entries(&self) -> &[Handle] {
        // SAFETY: as the caller has promised.
        unsafe { vk::slice(self.p_command_buffers, self.command_buffer_count) }
    }

    fn set_entries(&mut self, entries: &[Handle]) {
        self.command_buffer_count = entries.len() as u32;
        self.p_command_buffers = entries.as_ptr();
    }

    unsafe fn has_device_masks(&self) -> bool {
        // SAFETY: as the caller has promised.
        let masks = unsafe { vk::find_in_chain::<()>(self.p_next, vk::DEVICE_GROUP_SUBMIT_INFO) };
        masks.count() != 0
    }
}

impl SubmitInfo for vk::SubmitInfo2 {
    type Entry = vk::CommandBufferSubmitInfo;

    fn entry(command_buffer: Handle) -> Self::Entry {
        Self::Entry {
            s_type: vk::COMMAND_BUFFER_SUBMIT_INFO,
            command_buffer,
            ..Default::default()
        }
    }

    fn command_buffer(entry: &Self::Entry) -> Handle {
        entry.command_buffer
    }

    unsafe fn entries(&self) -> &[Self::Entry] {
        // SAFETY: as the caller has promised.
        unsafe { vk::slice(self.p_command_buffer_infos, self.command_buffer_info_count) }
    }

    fn set_entries(&mut self, entries: &[Self::Entry]) {
        self.command_buffer_info_count = entries.len() as u32;
        self.p_command_buffer_infos = entries.as_ptr();
    }

    unsafe fn has_device_masks(&self) -> bool {
        false
    }
}

fn find_queue(device: &Device, queue: Handle) -> Option<Arc<Mutex<Queue>>> {
    read(&device.queues).get(&queue).cloned()
}

/// Needs this thread to be in a submit of `infos`, which `call` passes on.
unsafe fn submit<Info: SubmitInfo>(
    device: &Device,
    queue: Handle,
    infos: &[Info],
    call: impl FnOnce(*const Info) -> Status,
) -> Status {
    let queue = find_queue(device, queue);
    let Some(queue) = queue.filter(|_| device.timer.reporter.is_open() && !infos.is_empty()) else {
        return call(infos.as_ptr());
    };
    exit::watch_this_thread();
    let parent = parent::when_submitting();
    let mut queue = lock(&queue);
    let mut changed = infos.to_vec();
    let (mut batches, mut added, mut lists) = (Vec::new(), Vec::new(), Vec::new());
    for info in &mut changed {
        // SAFETY: as the caller has promised.
        let (entries, has_masks) = unsafe { (info.entries(), info.has_device_masks()) };
        let mut recordings = Vec::with_capacity(entries.len());
        for (position, entry) in entries.iter().enumerate() {
            // SAFETY: the command buffer is part of this submit.
            if let Some(state) = unsafe { device.command_buffer(Info::command_buffer(entry)) }
                && let Some(recording) = &lock(state).finished
            {
                recordings.push((position, Arc::clone(recording)));
            }
        }
        let obstacle = has_masks.then_some(Untimed::DeviceGroup);
        // SAFETY: as the caller has promised.
        let (batch, additions) =
            unsafe { queue.prepare(&device.timer, &recordings, entries.len(), parent, obstacle) };
        batches.push((batch, additions.as_ref().map(|own| own.readback.clone())));
        if let Some(additions) = additions {
            let list = with_additions::<Info>(entries, &additions.buffers);
            info.set_entries(&list);
            lists.push(list);
            added.push(additions);
        }
    }

    let submitted_ns = now_ns();
    let status = call(changed.as_ptr());
    drop(lists);
    // SAFETY: as the caller has promised.
    unsafe { queue.keep(&device.timer.driver, added.into_iter()) };
    if status == vk::SUCCESS {
        for (batch, _) in &mut batches {
            batch.submitted_ns = submitted_ns;
        }
        device.timer.reporter.submitted(batches.into_iter());
        return status;
    }
    observed(device, status)
}

/// Puts each of the layer's command buffers before the program's entry at its position.
fn with_additions<Info: SubmitInfo>(
    entries: &[Info::Entry],
    additions: &[(usize, Handle)],
) -> Vec<Info::Entry> {
    let mut list = Vec::with_capacity(entries.len() + additions.len());
    let mut copied = 0;
    for &(position, commands) in additions {
        list.extend_from_slice(entries.get(copied..position).unwrap_or_default());
        list.push(Info::entry(commands));
        copied = position;
    }
    list.extend_from_slice(entries.get(copied..).unwrap_or_default());
    list
}

fn observed(device: &Device, status: Status) -> Status {
    device.timer.reporter.observe(status);
    status
}

hooks! { submit:
    [vkQueueSubmit](
        device, next; queue, count: u32, infos: *const vk::SubmitInfo, fence: Object
    ) -> Status {
        submit(device, queue, vk::slice(infos, count), |infos| next(queue, count, infos, fence))
    }

    [vkQueueSubmit2, vkQueueSubmit2KHR](
        device, next; queue, count: u32, infos: *const vk::SubmitInfo2, fence: Object
    ) -> Status {
        submit(device, queue, vk::slice(infos, count), |infos| next(queue, count, infos, fence))
    }

    [vkQueueBeginDebugUtilsLabelEXT](device, next; queue, label: *const vk::DebugUtilsLabelEXT) {
        if let Some(state) = find_queue(device, queue) {
            lock(&state).labels.begin(vk::text((*label).p_label_name).unwrap_or_default());
        }
        next(queue, label);
    }

    [vkQueueEndDebugUtilsLabelEXT](device, next; queue) {
        if let Some(state) = find_queue(device, queue) {
            lock(&state).labels.end();
        }
        next(queue);
    }

    [vkQueuePresentKHR](device, next; queue, info: Opaque) -> Status {
        device.timer.reporter.presented();
        observed(device, next(queue, info))
    }

    [vkQueueWaitIdle, vkDeviceWaitIdle](device, next; handle) -> Status {
        observed(device, next(handle))
    }

    [vkWaitForFences](
        device, next; handle, count: u32, fences: Opaque, all: u32, timeout_ns: u64
    ) -> Status {
        observed(device, next(handle, count, fences, all, timeout_ns))
    }

    [vkGetFenceStatus](device, next; handle, fence: Object) -> Status {
        observed(device, next(handle, fence))
    }

    [vkWaitSemaphores, vkWaitSemaphoresKHR](
        device, next; handle, info: Opaque, timeout_ns: u64
    ) -> Status {
        observed(device, next(handle, info, timeout_ns))
    }

    [vkGetSemaphoreCounterValue, vkGetSemaphoreCounterValueKHR](
        device, next; handle, semaphore: Object, value: *mut u64
    ) -> Status {
        observed(device, next(handle, semaphore, value))
    }
}
