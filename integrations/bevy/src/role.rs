//! What each span means, from its name and the crate that makes it.

use tracing_core::Metadata;

/// Bevy's crates that make spans. The prefix alone would also match plugins and games.
const ENGINE_CRATES: &[&str] = &[
    "anti_alias",
    "app",
    "asset",
    "camera",
    "core_pipeline",
    "ecs",
    "extract",
    "gltf",
    "image",
    "light",
    "pbr",
    "post_process",
    "render",
    "sprite_render",
    "text",
    "transform",
    "ui",
    "ui_render",
    "winit",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    /// Bevy's `update`: one turn of the main loop.
    Frame,
    /// The main app or a sub-app, within a frame or on the render thread.
    App,
    Schedule,
    /// Made once with no parent, and entered for each run on any thread.
    System,
    /// As `System`, but entered on the thread of the schedule that applies the commands.
    Commands,
    /// It begins and ends as `tracing` says. All of the program's own spans are of this kind.
    Ordinary,
    /// It is left out, with the spans and events in it.
    Hidden,
    /// It is left out, and what is in it is not.
    Ignored,
}

impl Role {
    pub fn of(span: &Metadata<'_>) -> Self {
        Self::from_names(span.target(), span.name())
    }

    /// Whether this layer begins such a span at each entry.
    pub fn is_named(self) -> bool {
        !matches!(self, Self::Ordinary | Self::Hidden | Self::Ignored)
    }

    fn from_names(target: &str, name: &str) -> Self {
        let Some(path) = target.strip_prefix("bevy_") else {
            return Self::Ordinary;
        };
        let crate_name = path.split(':').next().unwrap_or(path);
        match (crate_name, name) {
            ("ecs", "system") => Self::System,
            ("ecs", "system_commands") => Self::Commands,
            ("ecs", "schedule") => Self::Schedule,
            ("app", "update") => Self::Frame,
            ("app", "main app") | ("app" | "render", "sub app") => Self::App,
            ("app", _) => Self::Ignored,
            ("render", "main_render_schedule" | "finish_command_buffers" | "present_frames")
            | ("core_pipeline", "queue_submit") => Self::Ordinary,
            _ if ENGINE_CRATES.contains(&crate_name) => Self::Hidden,
            _ => Self::Ordinary,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Role;

    #[test]
    fn only_the_engines_spans_have_a_special_meaning() {
        assert_eq!(Role::from_names("bevy_app::sub_app", "update"), Role::Frame);
        assert_eq!(Role::from_names("bevy_pbr::render", "task"), Role::Hidden);
        for target in ["game", "bevy_game", "bevy_apples::tree"] {
            assert_eq!(Role::from_names(target, "update"), Role::Ordinary);
        }
    }
}
