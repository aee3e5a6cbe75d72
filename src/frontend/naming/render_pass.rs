//! What a render pass with no label is called.
//!
//! It takes the label around it, its `VkRenderPass`'s debug name, or the names of its pipelines. Otherwise it
//! is `render pass`, or `render_pass` under `tenzr run`, with a hash of its pipelines or attachments.

use super::{Name, Origin, StableHash};

/// A pass that draws with more pipelines is a scene. Which ones it uses changes with what is in
/// view, and a name for each combination would leave none of them with a history.
const MAX_PIPELINES: usize = 3;

/// The pipelines that a pass, a bundle or a secondary command buffer draws with.
#[derive(Clone, Debug, Default)]
pub struct Drawn(Vec<Name>);

/// What a pass draws into.
#[derive(Clone, Copy, Debug, Default)]
pub struct Targets(Option<StableHash>);

impl Targets {
    /// Adds an attachment. Both arguments are the API's own codes.
    pub fn add(&mut self, format: u32, load_operation: u32) {
        self.0 = Some(self.0.unwrap_or_default().with([format, load_operation]));
    }

    /// Only each fourfold step in area counts, so that resizing a window gives few new names.
    #[must_use]
    pub fn of_size(self, width: u32, height: u32) -> Self {
        let step = (u64::from(width) * u64::from(height)).checked_ilog(4);
        Self(self.0.map(|hash| hash.with(step)))
    }
}

impl Drawn {
    #[inline]
    pub fn add(&mut self, pipeline: &Name) {
        if self.0.len() <= MAX_PIPELINES && !self.0.contains(pipeline) {
            self.0.push(pipeline.clone());
        }
    }

    pub fn add_all(&mut self, other: &Self) {
        other.0.iter().for_each(|pipeline| self.add(pipeline));
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }

    /// The names of its pipelines if they all have one, as in `hud+sky`. Otherwise it is `stem` with
    /// a hash: of its pipelines, or of its targets if it is a scene or draws nothing.
    pub fn name(&self, stem: &str, targets: Targets) -> Name {
        let hashed = |identity: u32| Name {
            identity,
            origin: Origin::Invented,
            text: format!("{stem}#{identity:08x}").into(),
        };
        let is_scene = self.0.len() > MAX_PIPELINES;
        if is_scene || self.0.is_empty() {
            return match targets.0 {
                Some(hash) => hashed(hash.with([is_scene.into()]).finish()),
                None => Name::new(stem.into(), Origin::Invented),
            };
        }
        if self.0.iter().any(|name| name.origin == Origin::Invented) {
            let identities = self.0.iter().map(|name| name.identity);
            return hashed(identities.fold(0, u32::wrapping_add));
        }
        let mut texts = Vec::from_iter(self.0.iter().map(|name| &*name.text));
        texts.sort_unstable();
        Name::new(texts.join("+").into(), Origin::Borrowed)
    }
}
