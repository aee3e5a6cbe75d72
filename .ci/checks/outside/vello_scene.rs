//! Renders one scene with vello on a plain instance and on a traced one, and compares the pixels.

use std::collections::HashSet;
use std::error::Error;

use tenzr::wgpu_30::{GpuTracerConfig, traced_instance};
use tracing_subscriber::prelude::*;
use vello::kurbo::{Affine, Circle, Line, RoundedRect, Stroke};
use vello::peniko::color::palette::css;
use vello::peniko::{Fill, Gradient};
use vello::{AaConfig, AaSupport, RenderParams, Renderer, RendererOptions, Scene, wgpu};

const SIDE: u32 = 256;

fn scene() -> Scene {
    let (mut scene, place) = (Scene::new(), Affine::IDENTITY);
    let dusk = Gradient::new_linear((0.0, 0.0), (256.0, 256.0)).with_stops([css::NAVY, css::GOLD]);
    let card = RoundedRect::new(16.0, 16.0, 240.0, 240.0, 24.0);
    scene.fill(Fill::NonZero, place, &dusk, None, &card);
    let sun = Circle::new((128.0, 110.0), 60.0);
    scene.fill(Fill::NonZero, place, css::TOMATO, None, &sun);
    let horizon = Line::new((30.0, 200.0), (226.0, 170.0));
    scene.stroke(&Stroke::new(6.0), place, css::WHITE, None, &horizon);
    scene
}

fn render(instance: wgpu::Instance) -> Result<Vec<u8>, Box<dyn Error>> {
    let adapter = pollster::block_on(instance.request_adapter(&Default::default()))?;
    let (device, queue) = pollster::block_on(adapter.request_device(&Default::default()))?;
    let options = RendererOptions {
        antialiasing_support: AaSupport::area_only(),
        ..Default::default()
    };
    let mut renderer = Renderer::new(&device, options)?;
    let target = device.create_texture(&wgpu::TextureDescriptor {
        label: None,
        size: wgpu::Extent3d {
            width: SIDE,
            height: SIDE,
            depth_or_array_layers: 1,
        },
        mip_level_count: 1,
        sample_count: 1,
        dimension: wgpu::TextureDimension::D2,
        format: wgpu::TextureFormat::Rgba8Unorm,
        usage: wgpu::TextureUsages::STORAGE_BINDING | wgpu::TextureUsages::COPY_SRC,
        view_formats: &[],
    });
    let pixels = device.create_buffer(&wgpu::BufferDescriptor {
        label: None,
        size: u64::from(SIDE * SIDE * 4),
        usage: wgpu::BufferUsages::MAP_READ | wgpu::BufferUsages::COPY_DST,
        mapped_at_creation: false,
    });
    let parameters = RenderParams {
        base_color: css::BLACK,
        width: SIDE,
        height: SIDE,
        antialiasing_method: AaConfig::Area,
    };

    let _frame = tracing::info_span!("frame").entered();
    let view = target.create_view(&Default::default());
    renderer.render_to_texture(&device, &queue, &scene(), &view, &parameters)?;
    let mut encoder = device.create_command_encoder(&Default::default());
    let layout = wgpu::TexelCopyBufferLayout {
        bytes_per_row: Some(SIDE * 4),
        ..Default::default()
    };
    let destination = wgpu::TexelCopyBufferInfo {
        buffer: &pixels,
        layout,
    };
    encoder.copy_texture_to_buffer(target.as_image_copy(), destination, target.size());
    queue.submit([encoder.finish()]);
    pixels.map_async(wgpu::MapMode::Read, .., Result::unwrap);
    device.poll(wgpu::PollType::wait_indefinitely())?;
    Ok(pixels.get_mapped_range(..)?.to_vec())
}

fn main() -> Result<(), Box<dyn Error>> {
    // With no flags, as in a release build, wgpu passes no label to the driver.
    let descriptor = || wgpu::InstanceDescriptor {
        backends: wgpu::Backends::PRIMARY,
        flags: wgpu::InstanceFlags::empty(),
        ..wgpu::InstanceDescriptor::new_without_display_handle()
    };
    let plain = render(wgpu::Instance::new(descriptor()))?;
    let subscriber = tracing_subscriber::registry().with(tenzr::TenzrLayer);
    tracing::subscriber::set_global_default(subscriber)?;
    let traced = render(traced_instance(descriptor(), GpuTracerConfig::default())?)?;

    assert!(plain == traced, "the pixels differ");
    println!("{}", traced.chunks(4).collect::<HashSet<_>>().len());
    Ok(())
}
