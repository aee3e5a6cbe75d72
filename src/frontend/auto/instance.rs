//! The instance, its surfaces and its adapters.

use std::future::ready;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::device::{self, Device, Surface, real_surface};
use super::timer::Opened;
use super::vulkan;
use super::wgpu::custom::*;
use super::wgpu::{self, Features, rwh};
use crate::gpu::config::Settings;
use crate::pipeline::Handle;

const TIMESTAMPS: Features = Features::TIMESTAMP_QUERY
    .union(Features::TIMESTAMP_QUERY_INSIDE_ENCODERS)
    .union(Features::TIMESTAMP_QUERY_INSIDE_PASSES);

/// What an instance and its adapters share.
#[derive(Debug)]
pub(super) struct Origin {
    instance: DispatchInstance,
    flags: wgpu::InstanceFlags,
    settings: Settings,
    made_device: AtomicBool,
}

impl Origin {
    pub fn new(descriptor: wgpu::InstanceDescriptor, settings: Settings) -> Arc<Self> {
        Arc::new(Self {
            flags: descriptor.flags,
            instance: Instance::new(descriptor).real,
            settings,
            made_device: AtomicBool::new(false),
        })
    }

    /// Opens a device whose clock can be read. `None` leaves the request to wgpu.
    fn open_with_clock(
        &self,
        adapter: &DispatchAdapter,
        desc: &wgpu::DeviceDescriptor<'_>,
    ) -> Option<(DispatchDevice, DispatchQueue)> {
        // In that mode wgpu changes a request in ways of its own.
        if self
            .flags
            .contains(wgpu::InstanceFlags::STRICT_WEBGPU_COMPLIANCE)
        {
            return None;
        }
        let public = self.public_adapter(adapter)?;
        vulkan::open_with_clock(&self.instance, adapter, &public, desc)
    }

    /// A real adapter of this instance, in the form that the program would have it.
    fn public_adapter(&self, adapter: &DispatchAdapter) -> Option<wgpu::Adapter> {
        let returner = wgpu::Instance::from_custom(Instance {
            real: self.instance.clone(),
            role: Role::ReturnsAdapter(adapter.clone()),
        });
        pollster::block_on(returner.request_adapter(&Default::default())).ok()
    }
}

impl Drop for Origin {
    fn drop(&mut self) {
        if !*self.made_device.get_mut()
            && self.settings.capture
            && let Some(handle) = Handle::current().filter(|handle| !handle.is_suspended())
        {
            handle.warn("unused instance", || {
                "no GPU work was measured by a traced_instance, because no device was requested \
                 from it; hand it to the engine, or start the program with `tenzr run`"
                    .into()
            });
        }
    }
}

#[derive(Debug)]
pub(super) struct Instance {
    real: DispatchInstance,
    role: Role,
}

#[derive(Debug)]
enum Role {
    Plain,
    Traced(Arc<Origin>),
    /// It answers `create_surface` with this one, which is how to get a `wgpu::Surface` for it.
    ReturnsSurface(DispatchSurface),
    /// As `ReturnsSurface`, for `request_adapter`.
    ReturnsAdapter(DispatchAdapter),
}

impl Instance {
    pub fn traced(descriptor: wgpu::InstanceDescriptor, settings: Settings) -> Self {
        let origin = Origin::new(descriptor, settings);
        Self {
            real: origin.instance.clone(),
            role: Role::Traced(origin),
        }
    }

    /// The function that wraps this instance's adapters.
    fn adapter_wrapper(&self) -> impl Fn(DispatchAdapter) -> DispatchAdapter + use<> {
        let origin = match &self.role {
            Role::Traced(origin) => Some(Arc::clone(origin)),
            _ => None,
        };
        move |real| match origin.clone() {
            Some(origin) => DispatchAdapter::custom(Adapter { real, origin }),
            None => real,
        }
    }
}

impl InstanceInterface for Instance {
    fn new(descriptor: wgpu::InstanceDescriptor) -> Self {
        // wgpu does not export its own backend's type, so it is inferred from the constructor.
        fn build<T: InstanceInterface>(
            constructor: fn(versioned! { 30 => { Arc<T> } 31 => { T } }) -> DispatchInstance,
            descriptor: wgpu::InstanceDescriptor,
        ) -> DispatchInstance {
            let backend = T::new(descriptor);
            constructor(versioned! { 30 => { Arc::new(backend) } 31 => { backend } })
        }
        Self {
            real: build(DispatchInstance::Core, descriptor),
            role: Role::Plain,
        }
    }

    unsafe fn create_surface(
        &self,
        target: wgpu::SurfaceTargetUnsafe,
    ) -> Result<DispatchSurface, wgpu::CreateSurfaceError> {
        if let Role::ReturnsSurface(surface) = &self.role {
            return Ok(surface.clone());
        }
        // SAFETY: the caller keeps wgpu's rules for the target.
        let real = unsafe { self.real.create_surface(target) }?;
        let returner = wgpu::Instance::from_custom(Self {
            real: self.real.clone(),
            role: Role::ReturnsSurface(real.clone()),
        });
        let unused = wgpu::SurfaceTargetUnsafe::RawHandle {
            raw_display_handle: None,
            raw_window_handle: rwh::WebWindowHandle::new(1).into(),
        };
        // SAFETY: that instance does not look at the target.
        let public = unsafe { returner.create_surface_unsafe(unused) }?;
        Ok(DispatchSurface::custom(Surface { real, public }))
    }

    fn request_adapter(
        &self,
        options: &wgpu::RequestAdapterOptions<'_, '_>,
    ) -> Pin<Box<dyn RequestAdapterFuture>> {
        if let Role::ReturnsAdapter(adapter) = &self.role {
            return Box::pin(ready(Ok(adapter.clone())));
        }
        let mut options = options.clone();
        let wrapped = (options.compatible_surface).and_then(wgpu::Surface::as_custom::<Surface>);
        if let Some(surface) = wrapped {
            options.compatible_surface = Some(&surface.public);
        }
        let (adapter, wrap) = (self.real.request_adapter(&options), self.adapter_wrapper());
        Box::pin(async move { adapter.await.map(wrap) })
    }

    fn enumerate_adapters(&self, backends: wgpu::Backends) -> Pin<Box<dyn EnumerateAdapterFuture>> {
        let adapters = self.real.enumerate_adapters(backends);
        let wrap = self.adapter_wrapper();
        Box::pin(async move { adapters.await.into_iter().map(wrap).collect() })
    }

    forward! {
        fn poll_all_devices(&self, force_wait: bool) -> bool;
        fn wgsl_language_features(&self) -> wgpu::WgslLanguageFeatures;
    }
}

impl SurfaceInterface for Surface {
    fn get_capabilities(&self, adapter: &DispatchAdapter) -> wgpu::SurfaceCapabilities {
        self.real.get_capabilities(real_adapter(adapter))
    }

    fn display_hdr_info(&self, adapter: &DispatchAdapter) -> wgpu::DisplayHdrInfo {
        self.real.display_hdr_info(real_adapter(adapter))
    }

    fn configure(&self, device: &DispatchDevice, config: &wgpu::SurfaceConfiguration) {
        match device.as_custom::<Device>() {
            Some(device) => device.without_own_submits(|real| self.real.configure(real, config)),
            None => self.real.configure(device, config),
        }
    }

    versioned! {
        30 => { forward! { fn get_current_texture(&self) -> Acquired; } }
        31 => { forward! {
            fn get_current_texture(&self, desc: Option<wgpu::TextureDescriptor<'static>>) -> Acquired;
        } }
    }
}

type Acquired = (
    Option<DispatchTexture>,
    wgpu::SurfaceStatus,
    DispatchSurfaceOutputDetail,
);

#[derive(Debug)]
pub(super) struct Adapter {
    pub real: DispatchAdapter,
    pub origin: Arc<Origin>,
}

fn real_adapter(adapter: &DispatchAdapter) -> &DispatchAdapter {
    (adapter.as_custom::<Adapter>()).map_or(adapter, |adapter| &adapter.real)
}

impl AdapterInterface for Adapter {
    fn request_device(
        &self,
        desc: &wgpu::DeviceDescriptor<'_>,
    ) -> Pin<Box<dyn RequestDeviceFuture>> {
        let added = (self.real.features() & TIMESTAMPS) - desc.required_features;
        let mut desc = desc.clone();
        desc.required_features |= added;
        let request: Pin<Box<dyn RequestDeviceFuture>> =
            match self.origin.open_with_clock(&self.real, &desc) {
                Some(opened) => Box::pin(ready(Ok(opened))),
                None => self.real.request_device(&desc),
            };
        let origin = Arc::clone(&self.origin);
        origin.made_device.store(true, Ordering::Relaxed);
        Box::pin(async move {
            let (device, queue) = request.await?;
            let opened = Opened::new(&origin.instance, device, queue, added);
            Ok(device::trace(opened, origin.settings))
        })
    }

    fn is_surface_supported(&self, surface: &DispatchSurface) -> bool {
        self.real.is_surface_supported(real_surface(surface))
    }

    forward! {
        fn features(&self) -> Features;
        fn limits(&self) -> wgpu::Limits;
        fn downlevel_capabilities(&self) -> wgpu::DownlevelCapabilities;
        fn get_info(&self) -> wgpu::AdapterInfo;
        fn get_texture_format_features(&self, format: wgpu::TextureFormat) -> wgpu::TextureFormatFeatures;
        fn get_presentation_timestamp(&self) -> wgpu::PresentationTimestamp;
        fn cooperative_matrix_properties(&self) -> Vec<wgpu::wgt::CooperativeMatrixProperties>;
    }

    versioned! {
        30 => {}
        31 => { forward! {
            fn ray_tracing_invocation_reorder_mode(&self) -> wgpu::wgt::RayTracingInvocationReorderMode;
        } }
    }
}
