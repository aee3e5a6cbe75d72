//! Bevy's renderer, on a device that times its passes.

use std::error::Error;

use bevy_app::{App, Plugin};
use bevy_log::warn;
use bevy_render::RenderPlugin;
use bevy_render::renderer::{
    RenderAdapter, RenderAdapterInfo, RenderInstance, RenderQueue, initialize_renderer,
};
use bevy_render::settings::{Backends, RenderCreation, RenderResources, WgpuSettings};
use bevy_tasks::block_on;
use tenzr::wgpu_30::{GpuTracerConfig, traced_instance, wgpu};

/// With any of these set, the variables decide which passes are exported.
const SELECTION_VARIABLES: [&str; 4] = [
    "TENZR_GPU_TRACE_ALL",
    "TENZR_GPU_THRESHOLD_US",
    "TENZR_GPU_MAX_SPANS_PER_SECOND",
    "TENZR_GPU_MAX_SPANS_PER_TRACE",
];

/// Exports every pass. Otherwise ordinary frames would spend the budget that a slow one needs.
pub(crate) fn default_config() -> GpuTracerConfig {
    let is_set = |name| std::env::var_os(name).is_some_and(|value| !value.is_empty());
    match SELECTION_VARIABLES.into_iter().any(is_set) {
        true => GpuTracerConfig::default(),
        false => GpuTracerConfig::default().trace_all(true),
    }
}

/// Takes `RenderPlugin`'s place in a group, so that the device is made after tenzr has started.
pub(crate) struct TracedRenderPlugin {
    pub render: RenderPlugin,
    pub config: GpuTracerConfig,
}

impl Plugin for TracedRenderPlugin {
    fn build(&self, app: &mut App) {
        let render_creation = match &self.render.render_creation {
            RenderCreation::Manual(resources) => RenderCreation::Manual(resources.clone()),
            RenderCreation::Automatic(settings) => match settings.backends {
                Some(backends) => open(backends, settings, self.config.clone()).into(),
                None => RenderCreation::Automatic(settings.clone()),
            },
        };
        app.add_plugins(RenderPlugin {
            render_creation,
            ..self.render
        });
    }
}

/// Lets Bevy choose the adapter, features and limits, and opens the same on a traced instance.
fn open(backends: Backends, settings: &WgpuSettings, config: GpuTracerConfig) -> RenderResources {
    let plain = block_on(initialize_renderer(backends, None, settings));
    block_on(open_like(&plain, settings, config)).unwrap_or_else(|error| {
        warn!("frames will have no GPU passes, because tenzr could not open the device: {error}");
        plain
    })
}

async fn open_like(
    RenderResources(plain_device, _, info, ..): &RenderResources,
    settings: &WgpuSettings,
    config: GpuTracerConfig,
) -> Result<RenderResources, Box<dyn Error>> {
    let backends = Backends::from(info.backend);
    let instance = traced_instance(instance_descriptor(backends, settings), config)?;
    let mut adapters = instance.enumerate_adapters(backends).await.into_iter();
    let adapter = adapters
        .find(|adapter| adapter.get_info() == **info)
        .ok_or_else(|| format!("the traced instance has no adapter like {}", info.name))?;
    let descriptor = wgpu::DeviceDescriptor {
        label: settings.device_label.as_deref(),
        required_features: plain_device.features(),
        required_limits: plain_device.limits(),
        // SAFETY: these are the features that Bevy has just enabled with the same token.
        experimental_features: unsafe { wgpu::ExperimentalFeatures::enabled() },
        memory_hints: settings.memory_hints.clone(),
        trace: wgpu::Trace::Off,
    };
    let (device, queue) = adapter.request_device(&descriptor).await?;
    Ok(RenderResources(
        device.into(),
        RenderQueue::new(queue),
        RenderAdapterInfo::new(adapter.get_info()),
        RenderAdapter::new(adapter),
        RenderInstance::new(instance),
    ))
}

/// The options that `initialize_renderer` gives its own instance.
fn instance_descriptor(backends: Backends, settings: &WgpuSettings) -> wgpu::InstanceDescriptor {
    let mut descriptor = wgpu::InstanceDescriptor::new_without_display_handle();
    descriptor.backends = backends;
    descriptor.flags = settings.instance_flags;
    descriptor.memory_budget_thresholds = settings.instance_memory_budget_thresholds;
    descriptor.backend_options.gl.gles_minor_version = settings.gles3_minor_version;
    let dx12 = &mut descriptor.backend_options.dx12;
    dx12.shader_compiler = settings.dx12_shader_compiler.clone();
    dx12.presentation_system = dx12.presentation_system.with_env();
    dx12.latency_waitable_object = dx12.latency_waitable_object.clone().with_env();
    descriptor
}
