//! What compute pipelines are called.

use std::sync::Arc;

use crate::lookup::HandleMap;
use crate::sys::{read, write};
use crate::vk::{self, Object, Opaque, Status};

#[derive(Clone)]
pub struct Name {
    pub text: Arc<str>,
    /// The program did not choose it.
    pub is_anonymous: bool,
}

impl Name {
    pub fn anonymous(text: &str) -> Self {
        Self {
            text: text.into(),
            is_anonymous: true,
        }
    }

    pub fn given(text: Arc<str>) -> Self {
        Self {
            text,
            is_anonymous: false,
        }
    }
}

#[derive(Default)]
pub struct Names {
    /// The hash of each shader module's code.
    modules: HandleMap<Object, u32>,
    pub pipelines: HandleMap<Object, Name>,
}

/// FNV-1a over words. It is the same in every run, so that two runs can be compared.
unsafe fn hash(module: &vk::ShaderModuleCreateInfo) -> u32 {
    // SAFETY: the program passes so many bytes of code.
    let words = unsafe { vk::slice(module.p_code, (module.code_size / 4) as u32) };
    let step = |hash: u64, &word: &u32| (hash ^ u64::from(word)).wrapping_mul(0x100_0000_01b3);
    let hash = words.iter().fold(0xcbf2_9ce4_8422_2325, step);
    (hash >> 32) as u32 ^ hash as u32
}

unsafe fn name_of(stage: &vk::PipelineShaderStageCreateInfo, names: &Names) -> Name {
    // SAFETY: the stage is part of a valid call. It may hold its code in place of a module.
    unsafe {
        if let Some(entry_point) = vk::text(stage.p_name).filter(|name| &**name != "main") {
            return Name::given(entry_point);
        }
        let inline = vk::find_in_chain(stage.p_next, vk::SHADER_MODULE_CREATE_INFO).next();
        let known = names.modules.get(&stage.module).copied();
        match known.or_else(|| inline.map(|module| hash(&*module))) {
            Some(hash) => Name::anonymous(&format!("main#{hash:08x}")),
            None => Name::anonymous("main"),
        }
    }
}

hooks! { names:
    [vkCreateShaderModule](
        device, next; handle, info: &vk::ShaderModuleCreateInfo, allocator: Opaque,
        module: *mut Object
    ) -> Status {
        let status = next(handle, info, allocator, module);
        if status == vk::SUCCESS {
            let hash = hash(info);
            write(&device.names).modules.insert(*module, hash);
        }
        status
    }

    [vkDestroyShaderModule](device, next; handle, module: Object, allocator: Opaque) {
        write(&device.names).modules.remove(&module);
        next(handle, module, allocator);
    }

    [vkCreateComputePipelines](
        device, next; handle, cache: Object, count: u32,
        infos: *const vk::ComputePipelineCreateInfo, allocator: Opaque, pipelines: *mut Object
    ) -> Status {
        let status = next(handle, cache, count, infos, allocator, pipelines);
        // Some may have been made even if the call failed. The others are null.
        for (info, &pipeline) in vk::slice(infos, count).iter().zip(vk::slice(pipelines, count)) {
            if pipeline != 0 {
                let name = name_of(&info.stage, &read(&device.names));
                write(&device.names).pipelines.insert(pipeline, name);
            }
        }
        status
    }

    [vkDestroyPipeline](device, next; handle, pipeline: Object, allocator: Opaque) {
        write(&device.names).pipelines.remove(&pipeline);
        next(handle, pipeline, allocator);
    }

    [vkSetDebugUtilsObjectNameEXT](
        device, next; handle, info: &vk::DebugUtilsObjectNameInfoEXT
    ) -> Status {
        if info.object_type == vk::OBJECT_PIPELINE
            && let Some(text) = vk::text(info.p_object_name)
            && let Some(name) = write(&device.names).pipelines.get_mut(&info.object_handle)
        {
            *name = Name::given(text);
        }
        next(handle, info)
    }
}
