//! The plugin, and its hooks in the main world and the render world.

use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bevy_app::{App, AppLabel, Plugin, PluginGroup, PluginGroupBuilder, SubApp};
use bevy_ecs::resource::Resource;
use bevy_log::{BoxedLayer, LogPlugin, error, warn};
use bevy_render::pipelined_rendering::RenderExtractApp;
use bevy_render::{RenderApp, RenderPlugin};
use tenzr::__internal::lock;
use tenzr::TenzrLayer;
use tenzr::wgpu_30::GpuTracerConfig;
use tracing_subscriber::Layer;

use crate::frames::{FrameLayer, Shared};
use crate::group_log;
use crate::renderer::{self, TracedDevicePlugin};
use crate::schedules::ScheduleReader;
use crate::stack;

/// Makes each frame a trace.
///
/// It adds its layer through Bevy's `LogPlugin`, so that plugin's settings go to [`log`](Self::log).
/// Bevy gives no way to take them out of a group, and an error is logged if they are set there.
///
/// ```no_run
/// # use bevy_app::{App, NoopPluginGroup as DefaultPlugins};
/// # use bevy_log::LogPlugin;
/// # use tenzr_bevy::TenzrPlugin;
/// let log = LogPlugin {
///     filter: "wgpu=error,game=debug".into(),
///     ..Default::default()
/// };
/// App::new().add_plugins(TenzrPlugin::default().log(log).add_to(DefaultPlugins));
/// ```
///
/// Bevy's spans are at the `info` level, so the filter must let that through for its crates.
/// An app with neither plugin, such as a server on `MinimalPlugins`, can add this one as any other.
#[must_use]
pub struct TenzrPlugin {
    /// `Plugin::build` has only `&self` to take it from.
    layer: Mutex<Option<TenzrLayer>>,
    log: LogPlugin,
    /// `None` leaves the group's own.
    render: Option<RenderPlugin>,
    gpu: GpuTracerConfig,
    system_threshold: Duration,
    shared: Arc<Shared>,
}

impl Default for TenzrPlugin {
    /// Takes tenzr's settings from the environment, and delivers what is left at the process's exit.
    fn default() -> Self {
        Self::new(TenzrLayer)
    }
}

impl fmt::Debug for TenzrPlugin {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("TenzrPlugin")
            .finish_non_exhaustive()
    }
}

impl TenzrPlugin {
    /// Uses a layer from [`TenzrLayer::builder`].
    pub fn new(layer: TenzrLayer) -> Self {
        Self {
            layer: Mutex::new(Some(layer)),
            log: LogPlugin::default(),
            render: None,
            gpu: renderer::default_config(),
            system_threshold: Duration::from_micros(100),
            shared: Arc::default(),
        }
    }

    /// Sets Bevy's logging. Its `custom_layer` runs beside tenzr's.
    pub fn log(self, log: LogPlugin) -> Self {
        Self { log, ..self }
    }

    /// Sets Bevy's renderer, as `set` on the group does. A device given with `RenderCreation::Manual`
    /// is used as it is, and its passes are timed only if it came from
    /// [`traced_instance`](tenzr::wgpu_30::traced_instance).
    pub fn render(self, render: RenderPlugin) -> Self {
        let render = Some(render);
        Self { render, ..self }
    }

    /// Sets which GPU passes are exported. By default all are, unless a `TENZR_GPU_*` variable
    /// sets a threshold, a budget or a cap.
    pub fn gpu(self, gpu: GpuTracerConfig) -> Self {
        Self { gpu, ..self }
    }

    /// Sets how long a system must run to have a span of its own in a frame that is not slow. The
    /// default is 100 µs, and zero gives every system a span.
    pub fn system_threshold(self, system_threshold: Duration) -> Self {
        Self {
            system_threshold,
            ..self
        }
    }

    /// Returns `group` with this plugin added, in the place of its `LogPlugin`.
    pub fn add_to(mut self, group: impl PluginGroup) -> PluginGroupBuilder {
        let mut group = group.build();
        if group.contains::<RenderPlugin>() {
            if let Some(render) = self.render.take() {
                group = group.set(render);
            }
            group = group.add_before::<RenderPlugin>(TracedDevicePlugin(self.gpu.clone()));
        }
        if group.contains::<LogPlugin>() {
            group_log::check_settings(group.add_before::<LogPlugin>(self))
        } else {
            // A system gets its span when it is added, so the subscriber has to come first.
            PluginGroupBuilder::start::<PluginGroupBuilder>()
                .add(self)
                .add_group(group)
        }
    }
}

/// Carries the layers to `LogPlugin::custom_layer`, which cannot be a closure.
#[derive(Resource)]
struct PendingLayers {
    frames: FrameLayer,
    custom: fn(&mut App) -> Option<BoxedLayer>,
}

fn take_layers(app: &mut App) -> Option<BoxedLayer> {
    let PendingLayers { frames, custom } = app.world_mut().remove_resource()?;
    Some(match custom(app) {
        Some(custom) => custom.and_then(frames).boxed(),
        None => frames.boxed(),
    })
}

/// A sub-app with no schedule. Its extraction sees the main world when no schedule is running.
#[derive(AppLabel, Clone, Copy, Debug, Hash, PartialEq, Eq)]
struct TenzrWatcher;

impl Plugin for TenzrPlugin {
    fn build(&self, app: &mut App) {
        if app.is_plugin_added::<LogPlugin>() {
            return error!(
                "no frame will be traced, because LogPlugin was added before TenzrPlugin; \
                 use `add_plugins(TenzrPlugin::default().add_to(DefaultPlugins))`"
            );
        }
        let layer = lock(&self.layer).take();
        let Some(layer) = layer else { return };
        app.insert_resource(PendingLayers {
            frames: FrameLayer::new(layer, Arc::clone(&self.shared), self.system_threshold),
            custom: self.log.custom_layer,
        });
        let log = LogPlugin {
            custom_layer: take_layers,
            filter: self.log.filter.clone(),
            ..self.log
        };
        // It is built and not added, because the group's own `LogPlugin` may follow.
        log.build(app);
        watch_main_world(app, Arc::clone(&self.shared));
    }

    /// It runs before `PipelinedRenderingPlugin::cleanup` takes the render app away.
    fn finish(&self, app: &mut App) {
        let is_pipelined = app.get_sub_app(RenderExtractApp).is_some();
        if let Some(render_app) = app.get_sub_app_mut(RenderApp) {
            watch_render_world(render_app, Arc::clone(&self.shared), is_pipelined);
        }
    }

    fn cleanup(&self, app: &mut App) {
        for sub_app in app.sub_apps().iter() {
            self.shared
                .read_schedules(&mut ScheduleReader::default(), sub_app.world());
        }
    }
}

fn watch_main_world(app: &mut App, shared: Arc<Shared>) {
    let mut reader = ScheduleReader::default();
    let mut is_first_frame = true;
    let mut watcher = SubApp::new();
    watcher.set_extract(move |main_world, _| {
        shared.read_schedules(&mut reader, main_world);
        if std::mem::take(&mut is_first_frame) && stack::frame().is_none() {
            warn!(
                "no frame will be traced, because Bevy's spans do not reach tenzr; the log filter \
                 must allow `info` for bevy_app, bevy_ecs and bevy_render, and the app must not \
                 set a subscriber of its own"
            );
        }
    });
    app.insert_sub_app(TenzrWatcher, watcher);
}

fn watch_render_world(render_app: &mut SubApp, shared: Arc<Shared>, is_pipelined: bool) {
    let Some(mut extract) = render_app.take_extract() else {
        return;
    };
    let mut reader = ScheduleReader::default();
    render_app.set_extract(move |main_world, render_world| {
        // Systems are added both during the first extraction and by rendering, between extractions.
        shared.read_schedules(&mut reader, render_world);
        extract(main_world, render_world);
        shared.read_schedules(&mut reader, render_world);
        if is_pipelined {
            shared.hand_over_frame();
        }
    });
}
