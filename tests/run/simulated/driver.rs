//! The simulated card's Vulkan functions. Those that have no bearing on time do nothing.
//!
//! A handle is the address of the object's state, and no object is ever freed.
#![allow(unsafe_op_in_unsafe_fn, reason = "the tests keep Vulkan's rules")]

use std::ffi::{CStr, c_char, c_void};
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use ash::vk::{self, Handle, PipelineStageFlags2 as Stages, QueueFlags};

use super::machine::{Command, PERIOD_NS, card, now_ns};

type Unread = *const c_void;
const SUCCESS: vk::Result = vk::Result::SUCCESS;

/// An instance, a device, a queue or a command buffer. The loader replaces its first word.
#[repr(C)]
struct Dispatchable {
    for_loader: usize,
    commands: Vec<Command>,
}

fn new_dispatchable() -> u64 {
    let object = Dispatchable {
        for_loader: 0x01CD_C0DE,
        commands: Vec::new(),
    };
    Box::into_raw(Box::new(object)) as u64
}

unsafe fn commands_of<'a>(buffer: vk::CommandBuffer) -> &'a mut Vec<Command> {
    &mut (*(buffer.as_raw() as *mut Dispatchable)).commands
}

struct Buffer {
    size: u64,
    address: usize,
}

unsafe fn slice<'a, T>(items: *const T, count: u32) -> &'a [T] {
    if count == 0 {
        return &[];
    }
    std::slice::from_raw_parts(items, count as usize)
}

/// Answers a call that asks first for a count, and then for so many items.
unsafe fn list<T: Copy>(all: &[T], count: &mut u32, items: *mut T) -> vk::Result {
    *count = all.len() as u32;
    if !items.is_null() {
        items.copy_from(all.as_ptr(), all.len());
    }
    SUCCESS
}

extern "C" fn do_nothing() -> vk::Result {
    SUCCESS
}

/// Declares the driver's functions, and `find_own`, which looks them up by name.
macro_rules! functions {
    ($($($name:literal)|+ => fn $parameters:tt $(-> $result:ty)? $body:block)*) => {
        fn find_own(name: &str) -> Option<*const ()> {
            match name {
                $($($name)|+ => {
                    unsafe extern "C" fn function $parameters $(-> $result)? $body
                    Some(function as *const ())
                })*
                _ => None,
            }
        }
    };
}

pub unsafe extern "C" fn find(_: Unread, name: *const c_char) -> *const () {
    let name = CStr::from_ptr(name).to_str().unwrap();
    match name {
        "vkGetDeviceProcAddr" => find as *const (),
        "vk_icdGetPhysicalDeviceProcAddr" => std::ptr::null(),
        _ => find_own(name).unwrap_or(do_nothing as *const ()),
    }
}

fn properties() -> vk::PhysicalDeviceProperties {
    let properties = vk::PhysicalDeviceProperties::default()
        .api_version(vk::API_VERSION_1_3)
        .device_type(vk::PhysicalDeviceType::CPU)
        .limits(vk::PhysicalDeviceLimits::default().timestamp_period(PERIOD_NS as f32));
    properties.device_name(c"Simulated card").unwrap()
}

functions! {
    "vkEnumerateInstanceVersion" => fn (version: &mut u32) -> vk::Result {
        *version = vk::API_VERSION_1_3;
        SUCCESS
    }
    "vkEnumerateInstanceExtensionProperties" => fn (_: Unread, count: &mut u32) -> vk::Result {
        *count = 0;
        SUCCESS
    }
    "vkCreateInstance" => fn (_: Unread, _: Unread, instance: &mut u64) -> vk::Result {
        *instance = new_dispatchable();
        SUCCESS
    }
    "vkEnumeratePhysicalDevices" => fn (instance: u64, count: &mut u32, items: *mut u64) -> vk::Result {
        list(&[instance], count, items)
    }
    "vkGetPhysicalDeviceProperties" => fn (_: Unread, answer: &mut vk::PhysicalDeviceProperties) {
        *answer = properties();
    }
    "vkGetPhysicalDeviceProperties2" => fn (_: Unread, answer: &mut vk::PhysicalDeviceProperties2<'_>) {
        answer.properties = properties();
    }
    "vkGetPhysicalDeviceMemoryProperties" => fn (
        _: Unread, answer: &mut vk::PhysicalDeviceMemoryProperties
    ) {
        type Flags = vk::MemoryPropertyFlags;
        let flags = Flags::DEVICE_LOCAL | Flags::HOST_VISIBLE | Flags::HOST_COHERENT;
        *answer = answer.memory_types(&[vk::MemoryType::default().property_flags(flags)]);
    }
    "vkGetPhysicalDeviceQueueFamilyProperties" => fn (
        _: Unread, count: &mut u32, items: *mut vk::QueueFamilyProperties
    ) {
        let model = card().model;
        let family = vk::QueueFamilyProperties::default()
            .queue_flags(QueueFlags::GRAPHICS | QueueFlags::COMPUTE | QueueFlags::TRANSFER)
            .queue_count(model.queues)
            .timestamp_valid_bits(model.valid_bits);
        let families = [family, family.queue_flags(QueueFlags::TRANSFER).queue_count(1)];
        _ = list(&families[..1 + usize::from(model.has_transfer_queue)], count, items);
    }
    "vkEnumerateDeviceExtensionProperties" => fn (
        _: Unread, _: Unread, count: &mut u32, items: *mut vk::ExtensionProperties
    ) -> vk::Result {
        let names = [ash::ext::calibrated_timestamps::NAME, ash::ext::host_query_reset::NAME];
        let all = names.map(|name| vk::ExtensionProperties::default().extension_name(name).unwrap());
        list(&all[..1 + usize::from(card().model.has_host_reset)], count, items)
    }
    "vkGetPhysicalDeviceCalibrateableTimeDomainsEXT" => fn (
        _: Unread, count: &mut u32, items: *mut vk::TimeDomainEXT
    ) -> vk::Result {
        let all = [vk::TimeDomainEXT::CLOCK_MONOTONIC, vk::TimeDomainEXT::DEVICE];
        list(&all[..1 + usize::from(card().model.has_device_domain)], count, items)
    }
    "vkCreateDevice" => fn (
        _: Unread, info: &vk::DeviceCreateInfo<'_>, _: Unread, device: &mut u64
    ) -> vk::Result {
        let mut next = info.p_next.cast::<vk::BaseInStructure<'_>>();
        while let Some(structure) = next.as_ref() {
            if structure.s_type == vk::StructureType::PHYSICAL_DEVICE_VULKAN_1_2_FEATURES {
                let features = &*next.cast::<vk::PhysicalDeviceVulkan12Features<'_>>();
                assert_eq!(features.timeline_semaphore, vk::TRUE, "the program's choice is lost");
                card().is_host_reset_on = features.host_query_reset == vk::TRUE;
            }
            next = structure.p_next;
        }
        *device = new_dispatchable();
        SUCCESS
    }
    "vkGetDeviceQueue" => fn (_: Unread, family: u32, _index: u32, queue: &mut vk::Queue) {
        *queue = vk::Queue::from_raw(new_dispatchable());
        if family == 1 {
            card().transfer_queue = *queue;
        }
    }

    "vkCreateCommandPool" | "vkCreateDescriptorPool" | "vkCreateDescriptorSetLayout"
    | "vkCreateFence" | "vkCreatePipelineLayout" | "vkCreateQueryPool" | "vkCreateShaderModule"
    => fn (_: Unread, _: Unread, _: Unread, object: &mut u64) -> vk::Result {
        *object = new_number();
        SUCCESS
    }
    "vkCreateComputePipelines" => fn (
        _: Unread, _: u64, _one: u32, _: Unread, _: Unread, pipeline: &mut u64
    ) -> vk::Result {
        *pipeline = new_number();
        SUCCESS
    }
    "vkCreateBuffer" => fn (
        _: Unread, info: &vk::BufferCreateInfo<'_>, _: Unread, buffer: &mut *mut Buffer
    ) -> vk::Result {
        *buffer = Box::into_raw(Box::new(Buffer { size: info.size, address: 0 }));
        SUCCESS
    }
    "vkGetBufferMemoryRequirements" => fn (
        _: Unread, buffer: &Buffer, answer: &mut vk::MemoryRequirements
    ) {
        *answer = answer.size(buffer.size).alignment(8).memory_type_bits(1);
    }
    "vkAllocateMemory" => fn (
        _: Unread, info: &vk::MemoryAllocateInfo<'_>, _: Unread, memory: &mut *mut u64
    ) -> vk::Result {
        *memory = vec![0; info.allocation_size.div_ceil(8) as usize].leak().as_mut_ptr();
        SUCCESS
    }
    "vkBindBufferMemory" => fn (
        _: Unread, buffer: &mut Buffer, memory: usize, offset: usize
    ) -> vk::Result {
        buffer.address = memory + offset;
        SUCCESS
    }
    "vkMapMemory" => fn (
        _: Unread, memory: usize, offset: usize, _: u64, _: u32, address: &mut usize
    ) -> vk::Result {
        *address = memory + offset;
        SUCCESS
    }

    "vkAllocateCommandBuffers" => fn (_: Unread, _: Unread, buffer: &mut u64) -> vk::Result {
        *buffer = new_dispatchable();
        SUCCESS
    }
    "vkBeginCommandBuffer" => fn (buffer: vk::CommandBuffer) -> vk::Result {
        commands_of(buffer).clear();
        SUCCESS
    }
    "vkCmdDispatch" => fn (buffer: vk::CommandBuffer, x: u32) {
        let work = Command::Work { stage: Stages::COMPUTE_SHADER, duration_us: x.into() };
        commands_of(buffer).push(work);
    }
    "vkCmdPipelineBarrier" => fn (buffer: vk::CommandBuffer, source: u32) {
        commands_of(buffer).push(Command::Barrier { source: Stages::from_raw(source.into()) });
    }
    "vkCmdPipelineBarrier2" => fn (buffer: vk::CommandBuffer, info: &vk::DependencyInfo<'_>) {
        for barrier in slice(info.p_buffer_memory_barriers, info.buffer_memory_barrier_count) {
            commands_of(buffer).push(Command::Barrier { source: barrier.src_stage_mask });
        }
    }
    "vkCmdCopyBuffer" => fn (buffer: vk::CommandBuffer, _: u64, _: u64, _one: u32, region: &vk::BufferCopy) {
        commands_of(buffer).push(Command::Work { stage: Stages::TRANSFER, duration_us: region.size });
    }
    "vkCmdClearColorImage" | "vkCmdCopyMemoryKHR" | "vkCmdCopyMemoryToImageKHR"
    | "vkCmdDispatchIndirect2KHR" | "vkCmdExecuteGeneratedCommandsEXT" | "vkCmdFillMemoryKHR"
    | "vkCmdResolveImage2" | "vkCmdTraceRaysIndirect2KHR" => fn (buffer: vk::CommandBuffer) {
        commands_of(buffer).push(Command::Work { stage: Stages::ALL_COMMANDS, duration_us: 300 });
    }
    "vkCmdBeginRendering" => fn (buffer: vk::CommandBuffer, info: &vk::RenderingInfo<'_>) {
        commands_of(buffer).push(Command::Pass {
            is_resumed: info.flags.contains(vk::RenderingFlags::RESUMING),
            is_suspended: info.flags.contains(vk::RenderingFlags::SUSPENDING),
        });
    }
    "vkCmdExecuteCommands" => fn (buffer: vk::CommandBuffer, _one: u32, secondary: &vk::CommandBuffer) {
        commands_of(buffer).extend_from_slice(commands_of(*secondary));
    }
    "vkCmdWriteTimestamp" => fn (buffer: vk::CommandBuffer, _stage: u32, pool: u64, index: u32) {
        commands_of(buffer).push(Command::Stamp((pool, index)));
    }
    "vkCmdResetQueryPool" => fn (buffer: vk::CommandBuffer, pool: u64, first: u32, count: u32) {
        commands_of(buffer).push(Command::Reset(pool, first..first + count));
    }
    "vkCmdCopyQueryPoolResults" => fn (
        buffer: vk::CommandBuffer, pool: u64, first: u32, count: u32, to: &Buffer, offset: usize
    ) {
        let copy = Command::CopyResults(pool, first..first + count, to.address + offset);
        commands_of(buffer).push(copy);
    }
    "vkCmdFillBuffer" => fn (
        buffer: vk::CommandBuffer, to: &Buffer, offset: usize, size: u64, word: u32
    ) {
        commands_of(buffer).push(match size {
            4 => Command::Fill { address: to.address + offset, word },
            _ => Command::Work { stage: Stages::TRANSFER, duration_us: size },
        });
    }
    "vkResetQueryPoolEXT" => fn (_: Unread, pool: u64, first: u32, count: u32) {
        card().reset_on_host(pool, first..first + count);
    }
    "vkGetQueryPoolResults" => fn (
        _: Unread, pool: u64, first: u32, count: u32, _bytes: usize, results: *mut u64
    ) -> vk::Result {
        for index in 0..count {
            let Some(ticks) = card().result((pool, first + index)) else {
                return vk::Result::NOT_READY;
            };
            results.add(index as usize).write(ticks);
        }
        SUCCESS
    }

    "vkQueueSubmit" => fn (
        queue: vk::Queue, count: u32, infos: *const vk::SubmitInfo<'_>, fence: vk::Fence
    ) -> vk::Result {
        let mut commands = Vec::new();
        for info in slice(infos, count) {
            for &buffer in slice(info.p_command_buffers, info.command_buffer_count) {
                commands.extend_from_slice(commands_of(buffer));
                card().buffers += 1;
            }
        }
        card().submit(queue, &commands, fence);
        SUCCESS
    }
    "vkGetFenceStatus" => fn (_: Unread, fence: vk::Fence) -> vk::Result {
        if card().fences_ns[&fence] <= now_ns() { SUCCESS } else { vk::Result::NOT_READY }
    }
    "vkWaitForFences" => fn (_: Unread, _one: u32, fence: &vk::Fence) -> vk::Result {
        let mut card = card();
        let end_ns = card.fences_ns[fence];
        card.advance_to(end_ns);
        SUCCESS
    }
    "vkDeviceWaitIdle" => fn () -> vk::Result {
        card().wait_until_idle();
        SUCCESS
    }
    "vkGetCalibratedTimestampsEXT" => fn (_: Unread, _one: u32, _: Unread, ticks: &mut u64) -> vk::Result {
        *ticks = card().read_counter();
        SUCCESS
    }
}

fn new_number() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(1, SeqCst)
}
