//! Renders 300 frames with no window. In frame 200, one system stalls for two seconds.
//!
//! ```sh
//! TENZR_KEEP_SLOWER_THAN_MS=1000 cargo run --example hitch [-- --no-pipelining --all-systems]
//! ```
//!
//! It prints the slow frames, or sends them to `OTEL_EXPORTER_OTLP_ENDPOINT` if that is set.

use std::error::Error;
use std::time::Duration;

use bevy_app::{App, AppExit, Last, PluginGroup, PluginGroupBuilder, Update};
use bevy_diagnostic::FrameCount;
use bevy_ecs::prelude::*;
use bevy_render::pipelined_rendering::PipelinedRenderingPlugin;
use bevy_render::renderer::{
    FlushCommands, RenderContext, RenderDevice, RenderGraph, RenderGraphSystems,
};
use bevy_render::{Render, RenderApp, RenderStartup, RenderSystems};
use bevy_tasks::ComputeTaskPool;
use tenzr::wgpu_30::wgpu;
use tenzr_bevy::TenzrPlugin;
use tracing::{Instrument, info_span};

const FRAMES: u32 = 300;
const HITCH_FRAME: u32 = 200;
const HITCH: Duration = Duration::from_secs(2);
const FLUSH_ATTEMPTS: usize = 6;
const FORMAT: wgpu::TextureFormat = wgpu::TextureFormat::Rgba8Unorm;
const SHADER: &str = "
    @vertex fn vertex(@builtin(vertex_index) index: u32) -> @builtin(position) vec4f {
        return vec4f(f32(index & 1u) * 4.0 - 1.0, f32(index >> 1u) * 4.0 - 1.0, 0.0, 1.0);
    }
    @fragment fn fragment(@builtin(position) position: vec4f) -> @location(0) vec4f {
        return vec4f(sin(position.xyz * 0.1), 1.0);
    }
";

fn main() -> Result<(), Box<dyn Error>> {
    let mut plugins = HeadlessPlugins.build();
    if std::env::args().any(|argument| argument == "--no-pipelining") {
        plugins = plugins.disable::<PipelinedRenderingPlugin>();
    }

    let mut tenzr = TenzrPlugin::default();
    if std::env::args().any(|argument| argument == "--all-systems") {
        tenzr = tenzr.system_threshold(Duration::ZERO);
    }

    let mut app = App::new();
    app.add_plugins(tenzr.add_to(plugins))
        .add_systems(Update, (animate, count_enemies.pipe(steer)))
        .add_systems(Update, load_level.run_if(is_hitch_frame))
        .add_systems(Last, stop.after(bevy_diagnostic::update_frame_count));
    app.sub_app_mut(RenderApp)
        .add_systems(RenderStartup, create_canvas)
        .add_systems(Render, cull.in_set(RenderSystems::Queue))
        .add_systems(
            RenderGraph,
            (
                (draw_shadows, draw_scene)
                    .chain()
                    .in_set(RenderGraphSystems::Render),
                submit.in_set(RenderGraphSystems::Submit),
            ),
        );
    if app.run().is_error() {
        return Err("the app failed".into());
    }

    // The exit would deliver the spans too. This is only to count them.
    let tenzr = tenzr::Handle::current().ok_or("tenzr has not started")?;
    let is_timeout = |error: &tenzr::Error| error.kind() == tenzr::ErrorKind::Timeout;
    let mut flushes = std::iter::repeat_with(|| tenzr.flush()).take(FLUSH_ATTEMPTS);
    let settled = flushes.find(|outcome| !outcome.as_ref().is_err_and(is_timeout));
    settled.ok_or("the destination does not answer")??;
    println!("{} spans delivered", tenzr.stats().delivered());
    Ok(())
}

/// The part of `DefaultPlugins` that rendering needs.
struct HeadlessPlugins;

impl PluginGroup for HeadlessPlugins {
    fn build(self) -> PluginGroupBuilder {
        PluginGroupBuilder::start::<Self>()
            .add(bevy_log::LogPlugin::default())
            .add(bevy_app::TaskPoolPlugin::default())
            .add(bevy_diagnostic::FrameCountPlugin)
            .add(bevy_time::TimePlugin)
            .add(bevy_transform::TransformPlugin)
            .add(bevy_app::ScheduleRunnerPlugin::default())
            .add(bevy_window::WindowPlugin {
                primary_window: None,
                exit_condition: bevy_window::ExitCondition::DontExit,
                ..Default::default()
            })
            .add(bevy_asset::AssetPlugin::default())
            .add(bevy_render::RenderPlugin::default())
            .add(bevy_image::ImagePlugin::default())
            .add(bevy_mesh::MeshPlugin)
            .add(bevy_camera::CameraPlugin)
            .add(PipelinedRenderingPlugin)
    }
}

/// Spreads work over the compute pool, whose threads serve two frames at once.
fn work_in_parallel(frame: u32) {
    ComputeTaskPool::get().scope(|scope| {
        for _ in 0..4 {
            let work = async { std::thread::sleep(Duration::from_micros(300)) };
            scope.spawn(work.instrument(info_span!("chunk", frame)));
        }
    });
}

fn animate(frame: Res<FrameCount>) {
    work_in_parallel(frame.0);
}

fn count_enemies() -> u32 {
    12
}

fn steer(In(enemies): In<u32>, frame: Res<FrameCount>) {
    tracing::debug!(enemies, "steering");
    work_in_parallel(frame.0);
}

fn is_hitch_frame(frame: Res<FrameCount>) -> bool {
    frame.0 == HITCH_FRAME
}

fn load_level() {
    tracing::warn!("loading a level in the middle of a frame");
    std::thread::sleep(HITCH);
}

fn stop(frames_done: Res<FrameCount>, mut exit: MessageWriter<AppExit>) {
    if frames_done.0 == FRAMES {
        exit.write(AppExit::Success);
    }
}

/// The render world's `FrameCount` is extracted after it has counted the frame being rendered.
fn frame_being_rendered(count: &FrameCount) -> u32 {
    count.0 - 1
}

fn cull(count: Res<FrameCount>) {
    work_in_parallel(frame_being_rendered(&count));
}

#[derive(Resource)]
struct Canvas {
    view: wgpu::TextureView,
    pipeline: wgpu::RenderPipeline,
}

fn create_canvas(mut commands: Commands, device: Res<RenderDevice>) {
    let device = device.wgpu_device();
    let texture = device.create_texture(&wgpu::TextureDescriptor {
        label: Some("canvas"),
        size: wgpu::Extent3d {
            width: 128,
            height: 128,
            depth_or_array_layers: 1,
        },
        mip_level_count: 1,
        sample_count: 1,
        dimension: wgpu::TextureDimension::D2,
        format: FORMAT,
        usage: wgpu::TextureUsages::RENDER_ATTACHMENT,
        view_formats: &[],
    });
    let module = device.create_shader_module(wgpu::ShaderModuleDescriptor {
        label: Some("waves"),
        source: wgpu::ShaderSource::Wgsl(SHADER.into()),
    });
    let pipeline = device.create_render_pipeline(&wgpu::RenderPipelineDescriptor {
        label: Some("waves"),
        layout: None,
        vertex: wgpu::VertexState {
            module: &module,
            entry_point: None,
            compilation_options: Default::default(),
            buffers: &[],
        },
        fragment: Some(wgpu::FragmentState {
            module: &module,
            entry_point: None,
            compilation_options: Default::default(),
            targets: &[Some(FORMAT.into())],
        }),
        primitive: Default::default(),
        depth_stencil: None,
        multisample: Default::default(),
        multiview_mask: None,
        cache: None,
    });
    let view = texture.create_view(&Default::default());
    commands.insert_resource(Canvas { view, pipeline });
}

impl Canvas {
    fn draw(&self, context: &mut RenderContext, label: &str, count: &FrameCount) {
        let _span = info_span!("record", frame = frame_being_rendered(count)).entered();
        let mut pass = context
            .command_encoder()
            .begin_render_pass(&wgpu::RenderPassDescriptor {
                label: Some(label),
                color_attachments: &[Some(wgpu::RenderPassColorAttachment {
                    view: &self.view,
                    depth_slice: None,
                    resolve_target: None,
                    ops: Default::default(),
                })],
                ..Default::default()
            });
        pass.set_pipeline(&self.pipeline);
        pass.draw(0..3, 0..1);
    }
}

fn draw_shadows(mut context: RenderContext, canvas: Res<Canvas>, count: Res<FrameCount>) {
    canvas.draw(&mut context, "shadows", &count);
}

fn draw_scene(mut context: RenderContext, canvas: Res<Canvas>, count: Res<FrameCount>) {
    canvas.draw(&mut context, "opaque", &count);
    canvas.draw(&mut context, "transparent", &count);
}

/// In a full app, `CorePipelinePlugin` does this.
fn submit(mut commands: FlushCommands) {
    commands.flush();
}
