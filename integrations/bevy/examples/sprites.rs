//! Twenty sprites in a window, on Bevy's `DefaultPlugins`. In frame 200, one system stalls for a second.
//!
//! ```sh
//! export OTEL_EXPORTER_OTLP_ENDPOINT=http://localhost:4318 OTEL_SERVICE_NAME=game
//! cargo run --ignore-rust-version --example sprites
//! ```
//!
//! With `--spans-only` it runs without tenzr, and with
//! `--bare` it also turns Bevy's spans off. scripts/bevy-cost compares the three.

use std::time::Duration;

use bevy::diagnostic::FrameCount;
use bevy::log::{Level, LogPlugin};
use bevy::prelude::*;
use bevy::winit::WinitSettings;
use tenzr_bevy::TenzrPlugin;

const SPRITES: u8 = 20;
const HITCH_FRAME: u32 = 200;
const FRAMES: u32 = 250;

fn main() -> tenzr::Result<AppExit> {
    let window = WindowPlugin {
        primary_window: Some(Window {
            resolution: (320, 240).into(),
            ..default()
        }),
        ..default()
    };
    let plugins = DefaultPlugins.set(window);
    let plugins = match std::env::args().nth(1).as_deref() {
        Some("--bare") => plugins.set(LogPlugin {
            level: Level::WARN,
            ..default()
        }),
        Some("--spans-only") => plugins,
        _ => TenzrPlugin::default().add_to(plugins),
    };
    let exit = App::new()
        .add_plugins(plugins)
        .insert_resource(WinitSettings::continuous())
        .add_systems(Startup, spawn)
        .add_systems(Update, (spin, load_level, count_and_stop))
        .run();

    // The exit would deliver the spans too. This is only to count them.
    if let Some(tenzr) = tenzr::Handle::current() {
        tenzr.flush()?;
        println!("{} spans delivered", tenzr.stats().delivered());
    }
    Ok(exit)
}

fn spawn(mut commands: Commands) {
    commands.spawn(Camera2d);
    for index in (0..SPRITES).map(f32::from) {
        let sprite = Sprite::from_color(Color::hsl(index * 18.0, 0.8, 0.6), Vec2::splat(12.0));
        commands.spawn((sprite, Transform::from_xyz(index * 15.0 - 140.0, 0.0, 0.0)));
    }
}

fn spin(time: Res<Time>, mut sprites: Query<&mut Transform, With<Sprite>>) {
    for mut transform in &mut sprites {
        transform.rotate_z(time.delta_secs());
    }
}

fn load_level(frame: Res<FrameCount>) {
    if frame.0 == HITCH_FRAME {
        std::thread::sleep(Duration::from_secs(1));
    }
}

fn count_and_stop(frame: Res<FrameCount>, mut exit: MessageWriter<AppExit>) {
    if frame.0.is_multiple_of(50) {
        println!("frame {}", frame.0);
    }
    if frame.0 == FRAMES {
        exit.write(AppExit::Success);
    }
}
